// NVIDIA's fat binary containers. NVIDIA publishes no specification; docs/fatbin.md has what is relied on.
#pragma once

#include "release/fatbin/unit.hpp"

namespace anyccl::release::fatbin {

bool is_container(Bytes bytes);
// The one at the start of `bytes`.
Unit read_container(Bytes bytes);
Patchwork prune_container(const Unit& unit, const Selection& kept);

}  // namespace anyccl::release::fatbin
