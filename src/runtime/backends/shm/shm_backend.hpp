// The `shm` back end runs collectives between the processes or threads of one host, through shared memory.
#pragma once

#include "runtime/backend/host_backend.hpp"
#include "runtime/core/thread_policy.hpp"

namespace anyccl::runtime::shm {

size_t payload_bytes(size_t members);

// The roots and peers of its calls are members of `node`, not ranks. All members must pass the same `tuning_overrides`.
std::unique_ptr<HostBackend> make_backend(std::shared_ptr<NodeGroup> node, const std::string& tuning_overrides,
                                          const ThreadPolicy& threads);

// Does the work of anyccl_comm_tune for a back end that make_backend() has returned.
std::string tune(Backend& backend, const Signature& signature, size_t largest);

}  // namespace anyccl::runtime::shm
