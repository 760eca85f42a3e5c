#pragma once

#include "anyccl/device/context.hpp"

namespace anyccl::test {

// A copy of a host heap's context in which only pairs of ranks reach each other, and NVSHMEM's device functions, faked
// for this process, reach the rest.
device::Context behind_a_fake_network(const void* context);

}  // namespace anyccl::test
