#include "runtime/comm/intercept.hpp"

#include <algorithm>

#include "base/reused.hpp"
#include "base/scope_exit.hpp"
#include "runtime/comm/choose.hpp"
#include "runtime/comm/run_call.hpp"
#include "runtime/comm/trace.hpp"
#include "runtime/node/faults.hpp"

namespace anyccl::runtime {
namespace {

// Returns the reason why the call must go to the library whatever the caller prefers, or null.
const char* obstacle_to_kernels(const Communicator& communicator, const Call& call) {
  if (call.op == kPreMulSum) return "only the library has this operator";
  // Both ends of such a message are in one group of this rank, and the library is the judge of that.
  if (is_point_to_point(call.kind) && call.peer == communicator.rank()) return "the rank sends to itself";
  const Config& config = *communicator.config();
  if (traits(call.kind).reduces &&
      !vendor::reads_as_we_do(vendor_target(config.settings, config.resources), call.dtype))
    return "the library has other fp8 formats on this GPU, or none";
  return nullptr;
}

// The calls run in this order: our collectives, all that the library runs, and our messages. They go on record in that
// order too, on which ranks agree if they put the same collectives in a group, as NCCL demands. NCCL also runs a
// group's collectives before its messages, which a peer that has no such group may count on.
//
// The lists are kept for the thread's next calls, so that those allocate nothing.
class InterceptedRun {
 public:
  void run(std::span<const InterceptedCall> calls, void (*forward)(void*), void* context) {
    const base::ScopeExit forget([&] { clear(); });
    for (const InterceptedCall& each : calls) enter(*each.communicator);
    const bool can_wait = communicators_.size() == 1 && std::ranges::none_of(calls, [](const InterceptedCall& each) {
                            return is_point_to_point(each.call.kind);
                          });
    for (const InterceptedCall& each : calls) route(each, can_wait);
    traced_from(0, calls, [&] { launch(calls, forward, context); });
  }

 private:
  struct Routed {
    const InterceptedCall* each;
    QueuedBackend* backend;
  };
  struct Tracked {
    QueuedBackend* backend;
    Tracker::TrackedCall call;
  };

  void enter(Communicator& communicator) {
    if (std::ranges::count(communicators_, &communicator) != 0) return;
    communicator.node().throw_if_faulted();
    guards_.emplace_back(communicator);
    communicators_.push_back(&communicator);
    communicator.queued()->queue()->launch_check().prefetch();
  }

  void route(const InterceptedCall& each, bool can_wait) {
    const Call& call = each.call;
    if (call.count == 0 && call.uneven == nullptr) {
      each.given->why_library = "the call is empty";
      // The library drops an empty call. That one end of a message does so does no harm, but a collective would pair up
      // with another.
      if (is_point_to_point(call.kind)) return;
      return to_library_.push_back(
          {&each, each.communicator->queued()->route_intercepted({}, ANYCCL_PREFER_LIBRARY, false).backend});
    }
    const char* const obstacle = obstacle_to_kernels(*each.communicator, call);
    const auto [backend, why_library] = each.communicator->queued()->route_intercepted(
        call, obstacle != nullptr ? ANYCCL_PREFER_LIBRARY : each.given->preference, can_wait);
    each.given->why_library = obstacle != nullptr ? obstacle : why_library;
    if (why_library != nullptr) return to_library_.push_back({&each, backend});
    const GroupLauncher* const launcher = backend->group_launcher(call);
    if (launcher == nullptr) return collectives_.push_back({&each, backend});
    (launcher->kind() == GroupLauncher::Kind::steps ? in_steps_ : messages_).push_back({&each, backend});
  }

  // In the trace, the calls show as one slice on the track of each of their communicators.
  template <class Action>
  void traced_from(size_t index, std::span<const InterceptedCall> calls, const Action& action) {
    if (!tracing.load(std::memory_order_relaxed) || index == communicators_.size()) return action();
    std::vector<std::string> texts;
    for (const InterceptedCall& each : calls) {
      if (each.communicator == communicators_[index]) texts.push_back(describe(signature_of(each.call)));
    }
    run_traced(communicators_[index]->node(), calls.size() == 1 ? calls[0].call.name() : "group",
               base::join(texts, "; "), [&] { traced_from(index + 1, calls, action); });
  }

  void launch(std::span<const InterceptedCall> calls, void (*forward)(void*), void* context) try {
    for (Communicator* communicator : communicators_) communicator->queued()->queue()->launch_check().make_room();
    join_streams(calls);
    for (const Routed& routed : collectives_) launch_collective(routed);
    launch_together(in_steps_);
    for (const Routed& routed : to_library_) record(routed, tracked_);
    for (Communicator* communicator : communicators_) communicator->queued()->settle_workspace();
    forward(context);
    follow(tracked_);
    launch_together(messages_);
    join_streams(calls);
  } catch (const std::exception&) {
    // The peers of the calls that will now never run must not be left waiting.
    const Failure cause = current_failure();
    const bool is_fault =
        std::ranges::any_of(communicators_, [](Communicator* each) { return each->node().faulted(); });
    for (Communicator* communicator : communicators_) {
      NodeGroup& node = communicator->node();
      node.raise(is_fault ? group_fault(node, cause.what()) : cause);
    }
    throw;
  }

  // NCCL makes all streams on which a group uses a communicator wait for each other, before the group and after it.
  void join_streams(std::span<const InterceptedCall> calls) const {
    if (calls.size() == 1 || (collectives_.empty() && in_steps_.empty() && messages_.empty())) return;
    for (const Communicator* communicator : communicators_) {
      void* const first = std::ranges::find(calls, communicator, &InterceptedCall::communicator)->call.stream;
      std::vector<void*> others;
      for (const InterceptedCall& each : calls) {
        void* const stream = each.call.stream;
        if (each.communicator == communicator && stream != first && std::ranges::count(others, stream) == 0)
          others.push_back(stream);
      }
      Gpu* const gpu = communicator->queued()->gpu();
      const Gpu::Scope scope(gpu);
      for (void* other : others) gpu->make_wait(first, other);
      for (void* other : others) gpu->make_wait(other, first);
    }
  }

  void launch_collective(const Routed& routed) {
    const Call& call = routed.each->call;
    const Gpu::Scope scope(routed.backend->gpu());
    const Path path = routed.backend->choose_path(call);
    const Tracker::TrackedCall tracked = before_queueing(*routed.backend, call, path);
    const auto [backend, why_library] = routed.backend->settle_route(call);
    routed.each->given->why_library = why_library;
    if (why_library != nullptr) return tracked_.push_back({backend, tracked});
    backend->enqueue(call, path);
    backend->queue()->tracker().after(tracked);
  }

  void launch_together(const std::vector<Routed>& calls) {
    if (calls.empty()) return;
    entries_.clear();
    tracked_together_.clear();
    for (const Routed& routed : calls) {
      record(routed, tracked_together_);
      entries_.push_back({routed.backend, &routed.each->call});
    }
    entries_[0].backend->group_launcher(*entries_[0].call)->launch(entries_);
    follow(tracked_together_);
  }

  // Calls that are launched together on one stream finish together, so only the last of them is followed.
  static void record(const Routed& routed, std::vector<Tracked>& list) {
    const Call& call = routed.each->call;
    const Gpu::Scope scope(routed.backend->gpu());
    const Tracked tracked{routed.backend, before_queueing(*routed.backend, call, routed.backend->choose_path(call))};
    if (!list.empty() && list.back().backend == routed.backend && list.back().call.stream == call.stream)
      list.pop_back();
    list.push_back(tracked);
  }

  static void follow(const std::vector<Tracked>& list) {
    for (const Tracked& tracked : list) {
      const Gpu::Scope scope(tracked.backend->gpu());
      tracked.backend->queue()->tracker().after(tracked.call);
    }
  }

  void clear() {
    guards_.clear();
    communicators_.clear();
    collectives_.clear();
    in_steps_.clear();
    messages_.clear();
    to_library_.clear();
    tracked_.clear();
  }

  std::vector<Communicator*> communicators_;
  std::vector<Communicator::CallGuard> guards_;
  std::vector<Routed> collectives_;
  std::vector<Routed> in_steps_;
  std::vector<Routed> messages_;
  std::vector<Routed> to_library_;
  std::vector<GroupLauncher::Entry> entries_;
  std::vector<Tracked> tracked_together_;
  std::vector<Tracked> tracked_;
};

}  // namespace

void run_intercepted(std::span<const InterceptedCall> calls, void (*forward)(void*), void* context) {
  const base::Reused<InterceptedRun> run;
  run->run(calls, forward, context);
}

}  // namespace anyccl::runtime
