// The `direct` back end: anyccl's own GPU kernels, for ranks of one host that reach each other's memory.
#pragma once

#include "runtime/comm/settings.hpp"
#include "runtime/queue/queued_backend.hpp"

namespace anyccl::runtime::direct {

// Without NCCL or RCCL. `local_rank` picks the GPU when the name does not.
Gpu& choose_gpu(const DeviceName& name, int local_rank);

// Throws ANYCCL_UNSUPPORTED for a collective that it lacks.
void check_collective(anyccl_collective kind);
// Why it cannot serve this team; nothing if it can.
std::optional<std::string> obstacle_for(const Team& team);

// ANYCCL_DIRECT_TUNING, checked.
std::string tuning_overrides();

// Collective. `watchdog` is that of another back end on the team, or null.
std::unique_ptr<QueuedBackend> make_backend(const std::shared_ptr<Team>& team, Gpu& gpu, const std::string& overrides,
                                            std::shared_ptr<Watchdog> watchdog);

}  // namespace anyccl::runtime::direct
