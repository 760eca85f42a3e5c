// Reads and prunes LLVM's offload binaries, in which clang's new offload driver keeps GPU code until the device link.
// The layout is that of llvm/Object/OffloadBinary.h, in version 1 or 2.
#pragma once

#include "release/fatbin/unit.hpp"

namespace anyccl::release::fatbin {

inline constexpr std::string_view kOffloadMagic = "\x10\xff\x10\xad";

bool is_offload_binary(Bytes bytes);
// Reads the unit at the start of `bytes`. Clang writes one offload binary for each architecture of a source file, so a
// unit is a run of them that ends before an architecture comes again.
Unit read_offload_binaries(Bytes bytes);
// The result is empty if nothing is kept.
ByteRope prune_offload_binaries(const Unit& unit, const KeepMask& kept);

}  // namespace anyccl::release::fatbin
