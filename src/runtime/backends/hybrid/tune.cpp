#include "runtime/backends/hybrid/tune.hpp"

#include <algorithm>
#include <cmath>

#include "base/align.hpp"
#include "base/scope_exit.hpp"
#include "runtime/core/json_text.hpp"
#include "runtime/symmetric/heap.hpp"

namespace anyccl::runtime::hybrid {
namespace {

constexpr size_t kSmallest = 1024;
constexpr size_t kUsualLargest = size_t{64} << 20;
constexpr int kRounds = 5;
// `direct` must be faster by this factor to be chosen, so that noise does not decide.
constexpr double kMargin = 1.03;

struct Times {
  double direct_us = 0;
  double vendor_us = 0;
};

// Times calls by replaying them from graphs, so that the host's cost of a launch does not hide the GPU's time.
class Stopwatch {
 public:
  Stopwatch(HybridBackend& backend, Agreement& agreement, const Signature& whole)
      : backend_(backend), agreement_(agreement), whole_(whole), gpu_(*backend.gpu()) {}

  // A round takes as long as its slowest rank, and the best round counts. So all ranks get the same result.
  Times measure(const Call& call) {
    const size_t calls = std::clamp<size_t>((size_t{64} << 20) / larger_buffer(call, agreement_.size()), 4, 100);
    std::array<void*, 2> graphs{};
    const base::ScopeExit destroy_graphs([&] {
      for (void* graph : graphs) {
        if (graph != nullptr) gpu_.destroy_graph(graph);
      }
    });
    graphs[0] = capture(backend_.direct(), call, calls);
    graphs[1] = capture(backend_.vendor(), call, calls);
    std::array best = {HUGE_VAL, HUGE_VAL};
    for (int round = 0; round < kRounds; ++round) {
      for (size_t path = 0; path < graphs.size(); ++path)
        best[path] = std::min(best[path], replay(graphs[path], call.stream) / static_cast<double>(calls));
    }
    return {best[0], best[1]};
  }

 private:
  void* capture(QueuedBackend& path, const Call& call, size_t calls) {
    // A library may set things up in its first call of a kind, which it cannot do during a capture.
    path.run_step(call, whole_);
    agreement_.run_on_all([] {});
    void* graph = nullptr;
    {
      const QueueWatch::BlockingStep monitored(*backend_.queue());
      gpu_.begin_capture(call.stream);
      try {
        for (size_t i = 0; i < calls; ++i) path.enqueue_step(call);
      } catch (...) {
        gpu_.destroy_graph(gpu_.end_capture(call.stream));
        throw;
      }
      graph = gpu_.end_capture(call.stream);
    }
    agreement_.run_on_all([] {});
    return graph;
  }

  double replay(void* graph, void* stream) {
    return std::ranges::max(agreement_.gather([&] {
      const QueueWatch::BlockingStep monitored(*backend_.queue());
      const base::Clock::time_point start = base::Clock::now();
      gpu_.launch_graph(graph, stream);
      backend_.wait(stream);
      return base::to_seconds(base::Clock::now() - start) * 1e6;
    }));
  }

  HybridBackend& backend_;
  Agreement& agreement_;
  const Signature& whole_;
  Gpu& gpu_;
};

}  // namespace

size_t largest_tuned_size(size_t max_bytes) {
  const size_t largest = std::bit_floor(std::max(max_bytes != 0 ? max_bytes : kUsualLargest, kSmallest));
  if (largest > size_t{1} << 40) fail(ANYCCL_INVALID_ARGUMENT, "comm_tune: `max_bytes` is ", max_bytes);
  return largest;
}

std::string tune(HybridBackend& backend, const Signature& whole, size_t largest) {
  Agreement agreement(backend.node(), "comm_tune");
  const size_t ranks = agreement.size();
  Heap heap(backend, backend.queue()->monitor(), whole, 2 * largest, nullptr);
  std::array<void*, 2> symmetric_buffers = {heap.allocate(largest), heap.allocate(largest)};
  std::array<std::unique_ptr<Buffer>, 2> ordinary_buffers;
  Gpu& gpu = *backend.gpu();
  void* const stream = gpu.create_stream();
  const base::ScopeExit clean_up([&] {
    backend.direct().release_channel(stream);
    gpu.destroy_stream(stream);
  });
  agreement.run_on_all([&] {
    for (std::unique_ptr<Buffer>& buffer : ordinary_buffers) {
      buffer = backend.direct().allocate(largest);
      gpu.clear(buffer->data(), largest, stream);
    }
  });

  Stopwatch stopwatch(backend, agreement, whole);
  Table table;
  std::vector<JsonText> results;
  for (const anyccl_collective kind : kTunedCollectives) {
    for (const bool symmetric : {false, true}) {
      for (size_t bytes = kSmallest; bytes <= largest; bytes *= 2) {
        // The size is rounded to whole packs for each rank. Rounding up keeps it in its size class, but the largest
        // size is rounded down so that it fits the buffers.
        const size_t blocks = kind == ANYCCL_ALL_REDUCE ? 1 : ranks;
        const size_t each = bytes < largest ? base::round_up(bytes, blocks * 16) : base::round_down(bytes, blocks * 16);
        const Call call{.kind = kind,
                        .in = symmetric ? symmetric_buffers[0] : ordinary_buffers[0]->data(),
                        .out = symmetric ? symmetric_buffers[1] : ordinary_buffers[1]->data(),
                        .count = each / blocks / sizeof(float),
                        .dtype = ANYCCL_F32,
                        .stream = stream};
        const Times times = stopwatch.measure(call);
        const bool direct_wins = times.direct_us * kMargin < times.vendor_us;
        // The result for the smallest size also holds for all below it. Sizes above the largest stay with `vendor`.
        const unsigned size_class = Table::class_of(bytes);
        if (direct_wins) table.prefer_direct(kind, symmetric, bytes == kSmallest ? 0 : size_class, size_class);
        results.push_back(JsonText::object({{"collective", traits(kind).name},
                                            {"buffers", symmetric ? "symmetric" : "ordinary"},
                                            {"bytes", bytes},
                                            {"direct_us", times.direct_us},
                                            {"vendor_us", times.vendor_us},
                                            {"choice", direct_wins ? "direct" : "vendor"}}));
      }
    }
  }
  agreement.run_on_all([&] {
    if (agreement.me() == 0) store_table(backend.key(), table);
  });
  backend.set_table(table);
  const TableKey& key = backend.key();
  return JsonText::object({{"format_version", 1},
                           {"gpu", key.gpu},
                           {"gpus", key.gpus},
                           {"topology", key.topology},
                           {"ranks", ranks},
                           {"library", key.library},
                           {"table", path_for(key)},
                           {"results", results}})
      .str();
}

}  // namespace anyccl::runtime::hybrid
