#include "runtime/backends/ordered/ordered_backend.hpp"

#include <algorithm>

#include "base/reused.hpp"
#include "runtime/backends/ordered/rounds.hpp"
#include "runtime/backends/vendor/vendor_backend.hpp"
#include "runtime/gpu/exit.hpp"
#include "runtime/gpu/graph_order.hpp"
#include "runtime/gpu/launch.hpp"
#include "runtime/gpu/own_kernels.hpp"
#include "runtime/symmetric/region.hpp"

namespace anyccl::runtime::ordered {
namespace {

// No peer maps this memory. It is a Region so that it can be freed later, if the GPU may be stuck now.
class Staging final : public Region {
 public:
  Staging(Gpu& gpu, size_t size) : gpu_(gpu) {
    base = static_cast<char*>(gpu.allocate(size));
    bytes = size;
  }
  ~Staging() override { gpu_.free(base); }

 private:
  Gpu& gpu_;
};

struct Parts {
  Tuning tuning{};
  void* kernel = nullptr;
  std::shared_ptr<Region> staging;
  // The library pairs sends with receives in their order, and a message of the program's may be under way across a
  // reduction. So the steps of reductions have a communicator of their own.
  std::unique_ptr<QueuedBackend> mover;
};

// To the monitor a reduction here is a call of the library's, since only the library's kernels wait for peers.
class OrderedBackend final : public QueuedBackend, public WindowProvider, public HeapObserver {
 public:
  OrderedBackend(std::unique_ptr<QueuedBackend> library, Parts parts)
      : QueuedBackend(library->shared_node(), library->gpu(), library->queue()),
        vendor_(std::move(library)),
        parts_(std::move(parts)),
        rounds_(parts_.tuning, parts_.staging->base, node().info().rank, node().info().size),
        order_(*gpu()) {}
  ~OrderedBackend() override {
    const bool is_over = queue()->retire();
    release_region(std::move(parts_.staging),
                   is_over && !node().faulted() && !queue()->hurries() && !process_is_exiting());
  }

  const char* name() const override { return "ordered"; }
  std::string description() const override { return "anyccl's own reductions over " + vendor_->description(); }

  QueuedBackend& route(const Call& call, bool /*is_grouped*/) override { return takes(call) ? *this : *vendor_; }
  void check(const Call& call, BufferSizes sizes) override { check_buffers(call, sizes); }
  bool enqueue(const Call& call, Path /*path*/) override {
    run_in_step(std::array{GroupLauncher::Entry{this, &call}});
    return false;
  }
  InterceptedRoute route_intercepted(const Call& call, anyccl_preference preference, bool can_wait) override {
    if (takes(call) && preference != ANYCCL_PREFER_LIBRARY) return {this, nullptr};
    return vendor_->route_intercepted(call, preference, can_wait);
  }
  GroupLauncher* group_launcher(const Call& call) override;
  void silence() override { parts_.mover->silence(); }
  void check_errors() override { vendor_->check_errors(); }

  std::unique_ptr<Buffer> allocate(size_t bytes) override { return vendor_->allocate(bytes); }
  void register_buffer(void* buffer, size_t bytes) override { vendor_->register_buffer(buffer, bytes); }
  void deregister_buffer(void* buffer) override { vendor_->deregister_buffer(buffer); }
  std::shared_ptr<Region> open_window(Agreement& agreement, size_t bytes) override {
    return dynamic_cast<WindowProvider&>(*vendor_).open_window(agreement, bytes);
  }
  void on_heap_created(const std::shared_ptr<const Region>& region) override {
    dynamic_cast<HeapObserver&>(*vendor_).on_heap_created(region);
  }

  // Ranks on one host choose anew, and may get `direct`. Those on several do not know what the other hosts have asked
  // for, so they keep what this communicator has.
  std::unique_ptr<Backend> split(const Split& request) override {
    std::unique_ptr<Backend> part = vendor_->split(request);
    if (!part || part->node().has_all_ranks()) return part;
    return make_backend(part);
  }

  // Queues one reduction for each of several ranks of a communicator. The library may wait for a peer while it takes a
  // step, so a thread that drives several ranks must hand it the same step of all of them at once.
  static void run_in_step(std::span<const GroupLauncher::Entry> ranks) {
    const base::Reused<std::vector<GroupLauncher::Entry>> collects;
    const base::Reused<std::vector<GroupLauncher::Entry>> spreads;
    const base::Reused<std::vector<const Rounds::Round*>> rounds;
    const size_t count = of(ranks[0]).rounds_.count(*ranks[0].call);
    if (count == 0) return;
    for (const GroupLauncher::Entry& rank : ranks) of(rank).take_staging(rank.call->stream);
    for (size_t index = 0; index < count; ++index) {
      collects->clear();
      spreads->clear();
      rounds->clear();
      for (const GroupLauncher::Entry& rank : ranks) {
        OrderedBackend& backend = of(rank);
        const Rounds::Round& round = backend.rounds_.plan(*rank.call, index);
        rounds->push_back(&round);
        collects->push_back({backend.parts_.mover.get(), &round.collect});
        if (round.spread) spreads->push_back({backend.parts_.mover.get(), &*round.spread});
      }
      hand_to_library(*collects);
      for (size_t i = 0; i < ranks.size(); ++i) of(ranks[i]).fold((*rounds)[i]->fold, ranks[i].call->stream);
      hand_to_library(*spreads);
    }
    for (const GroupLauncher::Entry& rank : ranks) of(rank).release_staging(rank.call->stream);
  }

 private:
  static bool takes(const Call& call) { return depends_on_order(call.kind, call.dtype, call.op); }
  static OrderedBackend& of(const GroupLauncher::Entry& entry) { return dynamic_cast<OrderedBackend&>(*entry.backend); }

  static void hand_to_library(std::span<const GroupLauncher::Entry> steps) {
    if (steps.empty()) return;
    if (steps.size() > 1) return steps[0].backend->group_launcher(*steps[0].call)->launch(steps);
    const Gpu::Scope scope(steps[0].backend->gpu());
    steps[0].backend->enqueue(*steps[0].call, {});
  }

  void fold(const device::direct::SlotArguments& arguments, void* stream) const {
    constexpr unsigned kBytesOfABlock = device::direct::kSlotThreads * 16;
    constexpr unsigned kBlocksOnAProcessor = 8;
    if (arguments.bytes == 0) return;
    const unsigned blocks = std::min((arguments.bytes + kBytesOfABlock - 1) / kBytesOfABlock,
                                     static_cast<unsigned>(gpu()->processor_count()) * kBlocksOnAProcessor);
    const Gpu::Scope scope(gpu());
    launch_kernel(*gpu(), parts_.kernel, {blocks, device::direct::kSlotThreads}, &arguments, stream);
  }

  // All calls use the same staging memory, so those on other streams and in graphs must take turns.
  void take_staging(void* stream) {
    const Gpu::Scope scope(gpu());
    if (is_capturing(stream)) return order_.before_captured(stream);
    order_.before_queued(stream, std::exchange(last_stream_, identity_of(stream)) != identity_of(stream));
  }
  void release_staging(void* stream) {
    const Gpu::Scope scope(gpu());
    is_capturing(stream) ? order_.after_captured(stream) : order_.after_queued(stream);
  }

  std::unique_ptr<QueuedBackend> vendor_;
  Parts parts_;
  Rounds rounds_;
  GraphOrder order_;
  const void* last_stream_ = nullptr;
};

// Runs a group's reductions one after another, each together with its peers' calls in the same group. The rounds of
// different communicators are never mixed, because a peer may have made the same calls without a group.
class ReductionLauncher final : public GroupLauncher {
 public:
  Kind kind() const override { return Kind::steps; }

  void launch(std::span<const Entry> entries) override {
    std::vector<Entry> left(entries.begin(), entries.end());
    std::vector<Entry> together;
    while (!left.empty()) {
      const uint64_t communicator = left[0].backend->node().header().id;
      together.clear();
      for (auto entry = left.begin(); entry != left.end();) {
        const bool joins = entry->backend->node().header().id == communicator &&
                           std::ranges::count(together, entry->backend, &Entry::backend) == 0;
        if (joins) together.push_back(*entry);
        entry = joins ? left.erase(entry) : entry + 1;
      }
      OrderedBackend::run_in_step(together);
    }
  }
};

GroupLauncher* OrderedBackend::group_launcher(const Call& /*call*/) {
  static auto* const launcher = new ReductionLauncher;
  return launcher;
}

}  // namespace

std::unique_ptr<Backend> make_backend(std::unique_ptr<Backend>& library) {
  struct Offer {
    Tuning tuning;
    vendor::UniqueId id;
  };
  auto& first = dynamic_cast<QueuedBackend&>(*library);
  const NodeGroup& node = first.node();
  Gpu& gpu = *first.gpu();
  const Gpu::Scope scope(&gpu);
  const Gpu::RelaxedCapture beside_other_captures(gpu);
  Parts parts;
  try {
    Agreement agreement(first, "starting the ordered back end", node.origin());
    const std::vector<Offer> offers = agreement.gather([&] {
      free_deferred_regions();
      parts.tuning = read_tuning(agreement.size());
      parts.kernel = own_kernel(gpu, "fold", "slots");
      parts.staging = std::make_shared<Staging>(gpu, parts.tuning.staging);
      return Offer{parts.tuning, agreement.me() == 0 ? vendor::make_unique_id(first) : vendor::UniqueId{}};
    });
    const auto other = std::ranges::adjacent_find(offers, std::not_equal_to(), &Offer::tuning);
    if (other != offers.end()) {
      const auto rank = static_cast<int>(other - offers.begin());
      throw Failure(
          ANYCCL_MISMATCH,
          base::concat("ranks ", rank, " and ", rank + 1, " disagree on ANYCCL_ORDERED_TUNING; set it alike on all"),
          {rank, rank + 1});
    }
    parts.mover = vendor::connect_second_backend(first, offers[0].id);
  } catch (...) {
    release_region(std::move(parts.staging), !node.faulted());
    throw;
  }
  first.set_why_alone("the call gives the same bits in any order");
  return std::make_unique<OrderedBackend>(checked_cast<QueuedBackend>(std::move(library)), std::move(parts));
}

}  // namespace anyccl::runtime::ordered
