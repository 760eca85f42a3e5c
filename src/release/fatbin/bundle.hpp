// Clang's offload bundles, which hold AMD's code: plain, or compressed in versions 1 to 3.
#pragma once

#include <optional>

#include "release/binary/compression.hpp"
#include "release/files/digest.hpp"
#include "release/fatbin/unit.hpp"

namespace anyccl::release::fatbin {

inline constexpr std::string_view kBundleMagic = "__CLANG_OFFLOAD_BUNDLE__";

bool is_bundle(Bytes bytes);
// The one at the start of `bytes`. Its codes are in the order of their offsets.
Unit read_bundle(Bytes bytes);
// What an entry's id, such as "hipv4-amdgcn-amd-amdhsa--gfx942", stands for. Nothing for the host's.
std::optional<Code> code_for_id(std::string_view id);

Patchwork prune_bundle(const Unit& unit, const Selection& kept);

// Gives a bundle's codes, which must be asked for in their order.
class BundleReader {
 public:
  enum class Hash { unchecked, checked };

  explicit BundleReader(const Unit& unit, Hash hash = Hash::unchecked);
  void read(uint64_t offset, uint64_t size, const Sink& sink);
  void read(const Code& code, const Sink& sink) { read(code.offset, code.size, sink); }
  // With Hash::checked: refuses a compressed bundle that lacks the size or the hash that its header gives.
  void finish();

 private:
  void expand(uint64_t count, const Sink& sink);

  Bytes bytes_;
  std::optional<Expander> expander_;
  std::shared_ptr<Digest> hash_;
};

}  // namespace anyccl::release::fatbin
