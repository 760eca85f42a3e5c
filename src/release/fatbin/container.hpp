// Reads and prunes NVIDIA's fat binary containers. NVIDIA publishes no specification, so docs/fatbin.md says what this
// code relies on.
#pragma once

#include "release/fatbin/unit.hpp"
#include "release/files/mapped_file.hpp"

namespace anyccl::release::fatbin {

// Both functions look at the start of `bytes`. They are faster if `source` is the mapped file in which those lie.
bool is_container(Bytes bytes, const MappedFile* source = nullptr);
Unit read_container(Bytes bytes, const MappedFile* source);
ByteRope prune_container(const Unit& unit, const KeepMask& kept);
// Returns whether the unit is a container whose cubins have no code and no data. nvcc's device link adds one, for its
// default architecture, to a library that has nothing to link.
bool has_only_empty_cubins(const Unit& unit);

}  // namespace anyccl::release::fatbin
