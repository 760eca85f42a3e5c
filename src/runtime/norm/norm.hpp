// The norm of anyccl_all_reduce_rms_norm as a step of its own, for back ends and sizes that do not fuse it.
#pragma once

#include "device/direct/arguments.hpp"
#include "runtime/comm/backend.hpp"

namespace anyccl::runtime {

inline device::direct::Norm norm_arguments(const Norm& norm) {
  return {static_cast<char*>(norm.residual), static_cast<const char*>(norm.weight), norm.rows, norm.columns,
          norm.epsilon};
}

// Whether all rows of the norm are aligned multiples of 16 bytes.
bool has_whole_packs(const Call& call);

// Before the all-reduce: throws if the device cannot do it, and loads the kernel. Loading may wait for the GPU.
void check_norm_possible(Device& device);

// After it. Does nothing if the back end has fused it.
void finish_norm(Backend& backend, const Call& call);

}  // namespace anyccl::runtime
