// The half of a split that concerns one binary: taking its code out, and checking that the runtime finds it again.
#pragma once

#include "release/binary/elf.hpp"
#include "release/fatbin/kpack.hpp"
#include "release/fatbin/unit.hpp"

namespace anyccl::release::fatbin {

// A linked file with HIP code. A unit's index among these is the number in its keys.
struct FatBinary {
  // Nothing for any other file. `file` must outlive it.
  static std::unique_ptr<FatBinary> open(Bytes file);

  explicit FatBinary(Bytes file) : elf(file) {}

  Elf elf;
  std::vector<Unit> units;
  std::vector<size_t> unit_of_wrapper;  // With relocatable device code, several share one.
};

// The binary without its code, and with wrappers that point to `marker`.
Patchwork host_part(const FatBinary& binary, const Marker& marker);

// Gives the archive at a path that is relative to the binary's folder, or null.
using FindKpack = std::function<const Kpack*(const std::string& path)>;

// Follows each wrapper of `host` as ROCm's runtime would, for each architecture that is `wanted`. Refuses unless that
// leads to the original code object, byte for byte.
void verify_split(const FatBinary& original, Bytes host, const std::function<bool(const Code&)>& wanted,
                  const FindKpack& find);

}  // namespace anyccl::release::fatbin
