// The `shm` back end runs collectives between the processes or threads of one host, through shared memory.
#pragma once

#include "runtime/backend/host_backend.hpp"

namespace anyccl::runtime::shm {

size_t payload_bytes(size_t members);

// The roots and peers of its calls are members of `node`, not ranks. All members must pass the same `tuning_overrides`.
std::unique_ptr<HostBackend> make_backend(std::shared_ptr<NodeGroup> node, const std::string& tuning_overrides);

}  // namespace anyccl::runtime::shm
