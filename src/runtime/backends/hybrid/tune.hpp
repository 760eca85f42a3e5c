// The two occasions on which a table is measured and stored. All ranks call these functions together.
#pragma once

#include "runtime/backends/hybrid/hybrid_backend.hpp"

namespace anyccl::runtime::hybrid {

// The quick measurement of the first communicator of its kind. Unless the communicator has a fault, a failure becomes a
// part of the table.
Table tune_at_first_use(QueuedBackend& vendor, Agreement& agreement, const TableKey& key, const std::string& overrides);

// Returns the largest size to measure for the user's `max_bytes`, and throws if that is absurd.
size_t largest_tuned_size(size_t max_bytes);

// The thorough measurement of anyccl_comm_tune. It gives the back end the new table, and returns a report in JSON.
std::string tune(HybridBackend& backend, size_t largest);

}  // namespace anyccl::runtime::hybrid
