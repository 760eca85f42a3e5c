// Makes a tuning table from measurements.
#pragma once

#include <vector>

#include "runtime/backend/queued_backend.hpp"
#include "runtime/backends/hybrid/trial.hpp"

namespace anyccl::runtime::hybrid {

struct Timing {
  Workload workload;
  Buffers buffers;
  double direct_us;
  double vendor_us;
  bool direct_is_chosen = false;
};

struct Measurement {
  Table table;
  std::vector<Timing> timings;
};

// A quick measurement takes fewer sizes and rounds, leaves out sizes that are slow on this machine, and does not time
// the library's registered buffers and windows.
enum class Effort { quick, thorough };

// Checks `direct` against `vendor`, chooses its settings, and times both up to `largest` bytes. All ranks call this
// together, and get the same outcome. It throws ANYCCL_UNAVAILABLE if `direct` does not work on these GPUs.
Measurement measure(QueuedBackend& vendor, Agreement& agreement, const std::string& overrides, size_t largest,
                    Effort effort);

}  // namespace anyccl::runtime::hybrid
