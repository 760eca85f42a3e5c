// The table of algorithms, which decides how a collective runs. A plan depends only on what the ranks agree on, so all
// come to the same. Sends, receives and all_to_all_v have no plan of this kind; see messages.hpp.
#pragma once

#include "device/direct/arguments.hpp"
#include "runtime/backends/direct/kernels.hpp"
#include "runtime/backends/direct/tuning.hpp"
#include "runtime/core/call.hpp"

namespace anyccl::runtime::direct {

// device::direct::Arguments explains these fields.
struct Plan {
  Kernel kernel = Kernel::staged;
  device::direct::Action action = device::direct::Action::store;
  size_t hops = 1;
  size_t packs = 0;
  size_t chunk = 0;
  size_t slot_packs = 0;
  size_t rows_at_a_time = 0;  // This is 0 unless the norm is fused.
  size_t blocks = 1;
};

// Whether the plan would be another one if the call's buffers lay in a symmetric heap.
bool could_be_symmetric(const Tuning& tuning, const Call& call, size_t ranks);
Plan plan_for(const Tuning& tuning, const Call& call, size_t ranks, bool symmetric);

}  // namespace anyccl::runtime::direct
