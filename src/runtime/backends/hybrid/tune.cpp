#include "runtime/backends/hybrid/tune.hpp"

#include <algorithm>

#include "base/stopwatch.hpp"
#include "runtime/backends/hybrid/measure.hpp"
#include "runtime/core/json_text.hpp"
#include "runtime/core/log.hpp"

namespace anyccl::runtime::hybrid {
namespace {

constexpr size_t kUsualLargest = size_t{64} << 20;

JsonText report_timing(const Timing& timing) {
  return JsonText::object({{"collective", traits(timing.workload.kind).name},
                           {"buffers", kBufferNames[static_cast<size_t>(timing.buffers)]},
                           {"elements", kElementNames[static_cast<size_t>(timing.workload.elements)]},
                           {"bytes", timing.workload.bytes},
                           {"direct_us", timing.direct_us},
                           {"vendor_us", timing.vendor_us},
                           {"choice", timing.direct_is_chosen ? "direct" : "vendor"}});
}

void store_if_first(const Agreement& agreement, const TableKey& key, const Table& table) {
  try {
    if (agreement.me() == 0) store_table(key, table);
  } catch (const std::exception& error) {
    log_line(base::concat("the next process will have to measure again: ", error.what()));
  }
}

}  // namespace

Table tune_at_first_use(QueuedBackend& vendor, Agreement& agreement, const TableKey& key,
                        const std::string& overrides) {
  Table table;
  // A failure to load the kernels lies with this build or this driver, and not with the GPUs.
  bool has_kernels = false;
  try {
    agreement.run_on_all([&] { std::ignore = direct::Kernels(*vendor.gpu(), agreement.size()); });
    has_kernels = true;
    base::Stopwatch stopwatch;
    table = measure(vendor, agreement, overrides, kUsualLargest, Effort::quick).table;
    log_line(
        base::concat("timed direct beside vendor in ", base::to_seconds(stopwatch.read()), " s, for ", path_for(key)));
  } catch (const Failure& failure) {
    table.failure = failure.what();
    if (vendor.node().faulted() && failure.status() == ANYCCL_SYSTEM_ERROR) {
      // The library's error has ended this communicator, but the program may never make the call that caused it.
      table.failure_is_final = true;
      store_if_first(agreement, key, table);
      throw Failure(failure.status(),
                    table.failure + "; this was in anyccl's measurement of the GPUs, which ANYCCL_AUTOTUNE=0 turns off",
                    failure.ranks());
    }
    if (vendor.node().faulted() || failure.status() == ANYCCL_MISMATCH) throw;
    table.failure_is_final = has_kernels && failure.status() == ANYCCL_UNAVAILABLE;
  }
  agreement.run_on_all([&] { store_if_first(agreement, key, table); });
  return table;
}

size_t largest_tuned_size(size_t max_bytes) {
  const size_t largest = std::bit_floor(std::max<size_t>(max_bytes != 0 ? max_bytes : kUsualLargest, 1024));
  if (largest > size_t{1} << 40) fail(ANYCCL_INVALID_ARGUMENT, "comm_tune: `max_bytes` is ", max_bytes);
  return largest;
}

std::string tune(HybridBackend& backend, size_t largest) {
  Agreement agreement(backend.node(), "comm_tune");
  const auto [table, timings] = measure(backend.vendor(), agreement, backend.overrides(), largest, Effort::thorough);
  const TableKey& key = backend.key();
  agreement.run_on_all([&, &table = table] {
    if (agreement.me() == 0) store_table(key, table);
  });
  backend.set_table(table);
  std::vector<JsonText> results(timings.size());
  std::ranges::transform(timings, results.begin(), report_timing);
  return JsonText::object({{"format_version", 1},
                           {"gpu", key.gpu},
                           {"gpus", key.gpus},
                           {"topology", key.topology},
                           {"ranks", agreement.size()},
                           {"library", key.library},
                           {"table", path_for(key)},
                           {"settings", table.settings},
                           {"results", results}})
      .str();
}

}  // namespace anyccl::runtime::hybrid
