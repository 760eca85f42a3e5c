// Reads and prunes clang's offload bundles, which hold AMD's code. A bundle is plain, or compressed in version 1, 2 or
// 3.
#pragma once

#include <optional>

#include "release/binary/compression.hpp"
#include "release/fatbin/unit.hpp"
#include "release/files/digest.hpp"

namespace anyccl::release::fatbin {

inline constexpr std::string_view kBundleMagic = "__CLANG_OFFLOAD_BUNDLE__";

bool is_bundle(Bytes bytes);
// Reads the bundle at the start of `bytes`. Its codes are in the order of their offsets.
Unit read_bundle(Bytes bytes);
// Parses an entry's id, such as "hipv4-amdgcn-amd-amdhsa--gfx942". Returns nothing for the host's entry.
std::optional<Code> code_for_id(std::string_view id);

ByteRope prune_bundle(const Unit& unit, const KeepMask& kept);

// Reads the content of a bundle's codes. They must be read in order, because a compressed bundle is one stream.
class BundleReader {
 public:
  enum class Hash { unchecked, checked };

  explicit BundleReader(const Unit& unit, Hash hash = Hash::unchecked);
  void read(uint64_t offset, uint64_t size, const Sink& sink);
  void read(const Code& code, const Sink& sink) { read(code.offset, code.size, sink); }
  // With Hash::checked, throws if a compressed bundle does not have the size and the hash that its header gives.
  void finish();

 private:
  void expand(uint64_t count, const Sink& sink);

  Bytes bytes_;
  std::optional<Decompressor> decompressor_;
  std::shared_ptr<Digest> hash_;
};

}  // namespace anyccl::release::fatbin
