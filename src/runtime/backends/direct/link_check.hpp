// What the links between a communicator's GPUs are, and whether they work. All ranks call these functions together.
#pragma once

#include "runtime/backend/agreement.hpp"
#include "runtime/backends/direct/launcher.hpp"
#include "runtime/gpu/links.hpp"

namespace anyccl::runtime::direct {

// All ranks get the same answer.
Topology find_topology(Agreement& agreement, const Gpu& gpu);

// Passes one barrier through the launcher's workspace. If it does not get through, this throws ANYCCL_UNAVAILABLE on
// all ranks, and the workspace is of no further use. That is no fault, so the vendor's library can still serve the
// communicator.
void check_links(Agreement& agreement, Gpu& gpu, Launcher launcher);

}  // namespace anyccl::runtime::direct
