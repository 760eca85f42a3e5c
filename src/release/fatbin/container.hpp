// NVIDIA's fat binary containers. NVIDIA publishes no specification; docs/fatbin.md has what is relied on.
#pragma once

#include "release/binary/mapped_file.hpp"
#include "release/fatbin/unit.hpp"

namespace anyccl::release::fatbin {

bool is_container(Bytes bytes);
// The one at the start of `bytes`. It is faster with the `source` that they lie in.
Unit read_container(Bytes bytes, const MappedFile* source);
Patchwork prune_container(const Unit& unit, const Selection& kept);

}  // namespace anyccl::release::fatbin
