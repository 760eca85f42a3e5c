#pragma once

#include "runtime/backends/hybrid/hybrid_backend.hpp"

namespace anyccl::runtime::hybrid {

// Returns the largest size to measure for the user's `max_bytes`, and throws if that is absurd.
size_t largest_tuned_size(size_t max_bytes);

// Times `direct` against `vendor` up to that size, gives the back end the resulting table, stores the table, and
// returns a report in JSON. All ranks call this together, within the set-up call that `whole` describes.
std::string tune(HybridBackend& backend, const Signature& whole, size_t largest);

}  // namespace anyccl::runtime::hybrid
