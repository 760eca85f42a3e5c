// NVIDIA's fat binary containers. NVIDIA publishes no specification; docs/fatbin.md has what is relied on.
#pragma once

#include "release/files/mapped_file.hpp"
#include "release/fatbin/unit.hpp"

namespace anyccl::release::fatbin {

// Both look at the start of `bytes`, and are faster with the `source` that those lie in.
bool is_container(Bytes bytes, const MappedFile* source = nullptr);
Unit read_container(Bytes bytes, const MappedFile* source);
Patchwork prune_container(const Unit& unit, const Selection& kept);

}  // namespace anyccl::release::fatbin
