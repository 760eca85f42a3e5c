// The `shm` back end: collectives between the processes or threads of one host, through shared memory.
#pragma once

#include "runtime/progress/host_backend.hpp"

namespace anyccl::runtime::shm {

size_t payload_bytes(size_t members);

// Calls name ranks by their member index in `team`. All members must pass the same `tuning_overrides`.
std::unique_ptr<HostBackend> make_backend(std::shared_ptr<Team> team, const std::string& tuning_overrides);

}  // namespace anyccl::runtime::shm
