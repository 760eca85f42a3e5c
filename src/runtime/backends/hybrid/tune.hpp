#pragma once

#include "runtime/backends/hybrid/hybrid_backend.hpp"

namespace anyccl::runtime::hybrid {

// Collective. Times both paths, gives the back end the table that follows, stores it, and returns a report in JSON.
std::string tune(HybridBackend& backend, size_t max_bytes);

}  // namespace anyccl::runtime::hybrid
