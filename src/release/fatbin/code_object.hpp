// Reads GPU code that is for one architecture and has no container around it: cubins, AMD's code objects and PTX.
#pragma once

#include "release/fatbin/unit.hpp"

namespace anyccl::release::fatbin {

// All functions look at the start of `bytes`, and the code may end before they do.

// Returns whether this is an ELF file for NVIDIA's or AMD's GPUs.
bool is_code_object(Bytes bytes);
Unit read_code_object(Bytes bytes);
// Returns whether a cubin has neither code nor data.
bool is_empty_cubin(Bytes bytes);

// The comments and directives before a module's target must fit in this many bytes.
inline constexpr size_t kLongestPtxPreamble = 4096;
// Returns whether this is a module of PTX, which ends at a NUL. Comments may come first.
bool is_ptx(Bytes bytes);
Unit read_ptx(Bytes bytes);

}  // namespace anyccl::release::fatbin
