#pragma once

#include <string>

#include "runtime/backend/host_backend.hpp"
#include "runtime/backends/shm/rank_state.hpp"

namespace anyccl::runtime::shm {

// Measures the settings on calls of up to `largest` bytes, stores the best, and returns a report in JSON. All ranks
// call it together, within the set-up call that has this signature. It leaves the state with the best settings, apart
// from those that `overrides` fixes.
std::string tune(HostBackend& backend, RankState& state, const Signature& signature, size_t largest,
                 const std::string& overrides);

}  // namespace anyccl::runtime::shm
