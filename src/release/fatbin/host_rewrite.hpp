// The part of a split that concerns one binary: removing its GPU code, and checking that the runtime can still find
// that code.
#pragma once

#include "release/binary/elf.hpp"
#include "release/fatbin/kpack.hpp"
#include "release/fatbin/unit.hpp"

namespace anyccl::release::fatbin {

// A linked file with HIP code. A unit's index in `units` is the number in its key in a .kpack.
struct FatBinary {
  // Returns null for any other kind of file. `file` must outlive the result.
  static std::unique_ptr<FatBinary> open(Bytes file);

  explicit FatBinary(Bytes file) : elf(file) {}

  Elf elf;
  std::vector<Unit> units;
  std::vector<size_t> unit_of_wrapper;  // With relocatable device code, several wrappers share one unit.
};

// Returns the binary without its GPU code, and with wrappers that point to `marker`.
ByteRope host_part(const FatBinary& binary, const Marker& marker);

// Returns the .kpack at a path that is relative to the binary's folder, or null if there is none.
using FindKpack = std::function<const Kpack*(const std::string& path)>;

// Follows each wrapper of `host` as ROCm's runtime would, for each architecture that is `wanted`. Throws unless that
// leads to the original code object, byte for byte.
void verify_split(const FatBinary& original, Bytes host, const std::function<bool(const Code&)>& wanted,
                  const FindKpack& find);

}  // namespace anyccl::release::fatbin
