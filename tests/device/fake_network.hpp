#pragma once

#include "anyccl/device/context.hpp"

namespace anyccl::test {

// Copies a host heap's context so that each rank can address only its partner's memory. It reaches the other ranks
// through NVSHMEM's device functions, which this process fakes.
device::Context behind_a_fake_network(const void* context);

}  // namespace anyccl::test
