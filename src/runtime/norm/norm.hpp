// The norm of anyccl_all_reduce_rms_norm as a step of its own, for back ends and sizes that do not fuse it.
#pragma once

#include "device/direct/arguments.hpp"
#include "runtime/core/call.hpp"
#include "runtime/gpu/device.hpp"

namespace anyccl::runtime {

device::direct::Norm norm_arguments(const Call& call);

// Whether every row of the norm is aligned to 16 bytes, and is a multiple of 16 bytes long. The fp8 output
// needs only the alignment of the bytes that it takes for one pack.
bool has_whole_packs(const Call& call);

// Loads the norm's kernel, and throws if the device has none. Call it before the all-reduce is queued, because loading
// may wait for running kernels.
void check_norm_possible(Device& device);

// Normalises the output of the call's all-reduce: at once on the host, and on the call's stream on a GPU.
void run_norm(Device& device, const Call& call);

}  // namespace anyccl::runtime
