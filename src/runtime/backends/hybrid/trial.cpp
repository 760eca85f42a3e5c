#include "runtime/backends/hybrid/trial.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "anyccl/device/platform.hpp"
#include "base/align.hpp"
#include "base/hash.hpp"
#include "base/scope_exit.hpp"
#include "runtime/backends/direct/link_check.hpp"

namespace anyccl::runtime::hybrid {
namespace {

// The ranks start each step together, so a kernel that waits this long will wait for ever.
constexpr auto kWaitForPeers = std::chrono::seconds(5);

// Whole numbers this small have exact sums in every type, so the order of the vendor's sums does not matter.
std::vector<std::byte> random_input(size_t rank, size_t bytes, anyccl_dtype dtype) {
  const size_t width = traits(dtype).bytes;
  std::vector<std::byte> input(bytes);
  for (size_t i = 0; i < bytes / width; ++i) {
    const auto bits = std::bit_cast<std::array<std::byte, 4>>(static_cast<float>(base::mix(rank, i) % 16));
    std::memcpy(&input[i * width], bits.end() - width, width);
  }
  return input;
}

}  // namespace

Trial::Trial(QueuedBackend& vendor, Agreement& agreement, std::string overrides, size_t largest)
    : vendor_(vendor),
      agreement_(agreement),
      gpu_(*vendor.gpu()),
      overrides_(std::move(overrides)),
      largest_(largest),
      tuning_(direct::agree_on_tuning(agreement, gpu_, "blocks=64," + overrides_)) {
  tuning_.streams = 0;
  try {
    agreement.run_on_all([&] {
      kernels_.emplace(gpu_, ranks());
      watch_.emplace(gpu_, kWaitForPeers);
      memory_[static_cast<size_t>(Buffers::ordinary)] = static_cast<char*>(gpu_.allocate(2 * largest));
    });
    workspace_.emplace(agreement, gpu_, tuning_, nullptr, vendor.shared_node());
    direct::check_links(agreement, gpu_, {gpu_, *kernels_, *workspace_, tuning_, nullptr});
    // The streams of threads that share a GPU may share a hardware queue, where one blocks the other. Our kernel then
    // gives up, whereas the library's would wait until the communicator's deadline.
    agreement.run_on_all([&] {
      enqueue(Call{.stream = watch_->stream()}, {Buffers::ordinary, ""}, 1);
      wait();
    });
    heaps_.emplace_back(regions_.emplace_back(share_by_ipc(agreement, gpu_, 2 * largest)));
    memory_[static_cast<size_t>(Buffers::symmetric)] = regions_.back()->base;
  } catch (...) {
    release();
    throw;
  }
}

Trial::~Trial() { release(); }

void Trial::release() noexcept {
  watch_.reset();
  // Freeing waits for the GPU, where after a fault a kernel of the library's may never end.
  const bool gpu_is_free = !vendor_.node().faulted();
  registered_.reset();
  if (memory(Buffers::ordinary) != nullptr && gpu_is_free) gpu_.free(memory(Buffers::ordinary));
  for (std::shared_ptr<Region>& region : regions_) release_region(std::move(region), gpu_is_free);
  if (workspace_) workspace_->release(gpu_is_free);
}

bool Trial::add_buffers(Buffers buffers) {
  try {
    if (buffers == Buffers::window) {
      regions_.push_back(dynamic_cast<WindowProvider&>(vendor_).open_window(agreement_, 2 * largest_));
      if (std::ranges::count(regions_.back()->peers, nullptr) == 0) heaps_.emplace_back(regions_.back());
      memory_[static_cast<size_t>(buffers)] = regions_.back()->base;
      return true;
    }
    agreement_.run_on_all([&] {
      registered_ = vendor_.allocate(2 * largest_);
      vendor_.register_buffer(registered_->data(), 2 * largest_);
    });
    memory_[static_cast<size_t>(buffers)] = static_cast<char*>(registered_->data());
    return true;
  } catch (const Failure& failure) {
    vendor_.node().throw_if_faulted();
    log_line(base::concat("not timing ", kBufferNames[static_cast<size_t>(buffers)], " buffers: ", failure.what()));
    return false;
  }
}

Call Trial::call_for(const Workload& workload, Buffers buffers) {
  constexpr std::array kDtypeOf = {ANYCCL_F32, ANYCCL_BF16, ANYCCL_I32};
  const CollectiveTraits& collective = traits(workload.kind);
  Call call{.kind = workload.kind,
            .in = memory(buffers),
            .out = memory(buffers) + largest_,
            .dtype = kDtypeOf[static_cast<size_t>(workload.elements)],
            .op = collective.reduces && workload.elements == Elements::other ? ANYCCL_MAX : ANYCCL_SUM,
            .stream = watch_->stream()};
  // A size that is a whole number of packs stays one when it is divided among the ranks.
  const size_t grain = workload.bytes % device::kPackBytes == 0 ? device::kPackBytes : traits(call.dtype).bytes;
  const size_t each =
      base::round_down(workload.bytes / (collective.in.per_rank || collective.out.per_rank ? ranks() : 1), grain);
  call.count = each / traits(call.dtype).bytes;
  if (!direct::is_made_of_messages(call.kind)) return call;

  parts_.in.assign(ranks(), {});
  parts_.out.assign(ranks(), {});
  if (call.kind == ANYCCL_SEND) {
    parts_.in[(agreement_.me() + 1) % ranks()] = parts_.out[(agreement_.me() + ranks() - 1) % ranks()] = {0, each};
  } else {
    for (size_t peer = 0; peer < ranks(); ++peer) parts_.in[peer] = parts_.out[peer] = {peer * each, each};
  }
  call.kind = ANYCCL_ALL_TO_ALL_V;
  call.count = 0;
  call.uneven = &parts_;
  return call;
}

void Trial::enqueue(const Call& call, const Contender& contender, size_t times) {
  if (!contender.settings) {
    while (times-- > 0) vendor_.enqueue_step(call);
    return;
  }
  const direct::Tuning tuning = tuning_.with_thresholds(ranks(), *contender.settings + "," + overrides_);
  const direct::Launcher launcher{gpu_, *kernels_, *workspace_, tuning, watch_->watch()};
  const direct::Placement placement = direct::place(tuning, call, ranks(), heaps_);
  while (times-- > 0) {
    if (direct::is_made_of_messages(call.kind)) {
      launcher.launch_messages(std::array{&call}, call.stream);
    } else {
      launcher.launch_collective(call, 0, placement);
    }
  }
}

void Trial::wait() {
  vendor_.wait(watch_->stream());
  if (watch_->has_timed_out())
    fail(ANYCCL_SYSTEM_ERROR, "a kernel of the direct back end has waited in vain for its peers");
}

std::vector<std::byte> Trial::result_of(const Workload& workload, const Contender& contender) {
  const Call call = call_for(workload, contender.buffers);
  const std::vector<std::byte> input = random_input(agreement_.me(), workload.bytes, call.dtype);
  std::vector<std::byte> output(workload.bytes);
  // Ranks that share a GPU must not copy while a peer's kernel waits, so each of these is a step of its own.
  agreement_.run_on_all([&] {
    gpu_.copy(memory(contender.buffers), input.data(), input.size(), call.stream);
    gpu_.clear(call.out, output.size(), call.stream);
    wait();
  });
  agreement_.run_on_all([&] {
    const QueueWatch::BlockingStep monitored(*vendor_.queue());
    enqueue(call, contender, 1);
    wait();
  });
  agreement_.run_on_all([&] {
    gpu_.copy(output.data(), call.out, output.size(), call.stream);
    wait();
  });
  return output;
}

void Trial::compare(const Workload& workload, std::span<const Contender> contenders) {
  const std::vector<std::byte> expected = result_of(workload, {});
  for (const Contender& contender : contenders) {
    const bool is_right = result_of(workload, contender) == expected;
    agreement_.run_on_all([&] {
      if (is_right) return;
      fail(ANYCCL_UNAVAILABLE, "the direct and vendor back ends differ in the result of ", traits(workload.kind).name,
           " on ", workload.bytes, " bytes; `anyccl doctor --full` tells which is wrong");
    });
  }
}

void* Trial::capture(const Call& call, const Contender& contender, size_t calls) {
  const QueueWatch::BlockingStep monitored(*vendor_.queue());
  gpu_.begin_capture(call.stream);
  try {
    enqueue(call, contender, calls);
  } catch (...) {
    gpu_.destroy_graph(gpu_.end_capture(call.stream));
    throw;
  }
  return gpu_.end_capture(call.stream);
}

// A round takes as long as its slowest rank.
double Trial::replay(void* graph) {
  return std::ranges::max(agreement_.gather([&] {
    const QueueWatch::BlockingStep monitored(*vendor_.queue());
    const base::Clock::time_point start = base::Clock::now();
    vendor_.node().fault_on_error([&] { gpu_.launch_graph(graph, watch_->stream()); });
    wait();
    return base::to_seconds(base::Clock::now() - start) * 1e6;
  }));
}

// The calls are replayed from graphs, so that the host's cost of a launch does not hide the GPU's time. The contenders
// take turns, and the best round of each counts.
std::vector<double> Trial::time(const Workload& workload, std::span<const Contender> contenders, double expected_us,
                                int rounds) {
  constexpr double kMicrosecondsOfEachRound = 40;
  const auto calls =
      static_cast<size_t>(std::clamp(kMicrosecondsOfEachRound * rounds / expected_us, 1.0, 8.0 * rounds));
  std::vector<void*> graphs;
  const base::ScopeExit destroy_graphs([&] {
    for (void* graph : graphs) gpu_.destroy_graph(graph);
  });
  for (const Contender& contender : contenders) {
    if (contender.settings) continue;
    // A library may set things up in its first call of a kind, which it cannot always do during a capture.
    agreement_.run_on_all([&] {
      const QueueWatch::BlockingStep monitored(*vendor_.queue());
      enqueue(call_for(workload, contender.buffers), contender, 1);
      wait();
    });
  }
  agreement_.run_on_all([&] {
    for (const Contender& contender : contenders)
      graphs.push_back(capture(call_for(workload, contender.buffers), contender, calls));
  });
  std::vector<double> best(contenders.size(), HUGE_VAL);
  for (int round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < graphs.size(); ++i)
      best[i] = std::min(best[i], replay(graphs[i]) / static_cast<double>(calls));
  }
  // Destroying a graph may wait for the GPU, so no rank may start its next kernel before all have done that.
  agreement_.run_on_all([&] {
    for (void* graph : std::exchange(graphs, {})) gpu_.destroy_graph(graph);
  });
  return best;
}

}  // namespace anyccl::runtime::hybrid
