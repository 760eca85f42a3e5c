#include "runtime/comm/run_call.hpp"

#include <algorithm>

#include "base/reused.hpp"
#include "runtime/node/faults.hpp"
#include "runtime/norm/norm.hpp"

namespace anyccl::runtime {
namespace {

uint64_t record(const NodeGroup& node, const Signature& signature) {
  if (!signature.is_point_to_point()) return node.calls().add_collective(signature);
  return node.calls().add_point_to_point(signature, node.member_of(signature.peer));
}

// Only the two ends of a part of an all_to_all_v know its size, so they compare it like a send and its receive.
template <class Visitor>
void for_each_part(const NodeGroup& node, const Call& call, Visitor visit) {
  node.peers().for_each([&](size_t member) {
    const int peer = node.rank_of(member);
    visit(part_signature(ANYCCL_SEND, call.dtype, peer, call.part_for(peer).bytes), member);
    visit(part_signature(ANYCCL_RECV, call.dtype, peer, call.part_from(peer).bytes), member);
  });
}

void record_parts(const NodeGroup& node, const Call& call) {
  for_each_part(node, call, [&](const Signature& part, size_t member) { node.calls().add_part(part, member); });
}

// Returns whether the call's norm has been queued with it.
bool queue_call(QueuedBackend& backend, const Call& call) {
  backend.queue()->launch_check().prefetch();
  const Gpu::Scope scope(backend.gpu());
  const Path path = backend.choose_path(call);
  return backend.node().fault_on_error([&] {
    const Tracker::TrackedCall tracked = before_queueing(backend, call, path);
    const bool fused = backend.enqueue(call, path);
    backend.queue()->tracker().after(tracked);
    return fused;
  });
}

// A group runs in these phases. Work that is only queued comes first, so that it overlaps with the rest.
enum class Phase { one_by_one, step_launcher, own_launcher, library_launcher, host };

Phase phase_of(const RoutedCall& routed) {
  if (routed.host != nullptr) return Phase::host;
  const GroupLauncher* const launcher = routed.queued->group_launcher(routed.call);
  if (launcher == nullptr) return Phase::one_by_one;
  if (launcher->kind() == GroupLauncher::Kind::steps) return Phase::step_launcher;
  return launcher->kind() == GroupLauncher::Kind::own_messages ? Phase::own_launcher : Phase::library_launcher;
}

// Its lists are kept for the thread's next group, so that a steady stream of groups allocates nothing.
class GroupRun {
 public:
  void run(std::span<const RoutedCall> calls) {
    unfused_.clear();
    const size_t passes = assign_turns(calls);
    for (size_t pass = 0; pass < passes; ++pass) {
      for (const Phase phase :
           {Phase::one_by_one, Phase::step_launcher, Phase::own_launcher, Phase::library_launcher, Phase::host}) {
        phase_.clear();
        for (size_t i = 0; i < calls.size(); ++i) {
          if (turns_[i] == Turn(pass, phase)) phase_.push_back(&calls[i]);
        }
        try {
          if (!phase_.empty()) run_phase(phase);
        } catch (const std::exception&) {
          fail_from({pass, phase}, calls);
          throw;
        }
      }
    }
    std::ranges::sort(unfused_);  // That restores the order of the calls, which may share a residual.
    for (const RoutedCall* routed : unfused_) run_norm(routed->backend().device(), routed->call);
  }

 private:
  using Turn = std::pair<size_t, Phase>;  // The pass through the phases, and the phase in it.

  // A communicator's collectives must keep their order, since a peer may not have grouped them. So one that belongs to
  // an earlier phase than the one before it waits for another pass. Messages and the host's calls may wait for any of
  // the others, and so all go in the last pass. Returns the number of passes.
  size_t assign_turns(std::span<const RoutedCall> calls) {
    const auto is_ordered = [](const RoutedCall& routed) {
      return routed.queued != nullptr && !is_point_to_point(routed.call.kind);
    };
    turns_.clear();
    size_t last_pass = 0;
    for (size_t i = 0; i < calls.size(); ++i) {
      Turn& turn = turns_.emplace_back(0, phase_of(calls[i]));
      for (size_t before = is_ordered(calls[i]) ? i : 0; before-- > 0;) {
        if (!is_ordered(calls[before]) || &calls[before].node() != &calls[i].node()) continue;
        turn.first = turns_[before].first + (turn.second < turns_[before].second ? 1 : 0);
        break;
      }
      last_pass = std::max(last_pass, turn.first);
    }
    for (size_t i = 0; i < calls.size(); ++i) {
      if (!is_ordered(calls[i])) turns_[i].first = last_pass;
    }
    return last_pass + 1;
  }

  void run_phase(Phase phase) {
    for (const RoutedCall* routed : phase_) {
      if (routed->queued != nullptr) routed->queued->queue()->launch_check().make_room();
    }
    if (phase != Phase::one_by_one && phase != Phase::host) launch_together();
    if (phase == Phase::host) run_on_host();
    for (const RoutedCall* routed : phase_) {
      const bool fused = phase == Phase::one_by_one && queue_call(*routed->queued, routed->call);
      if (routed->call.norm != nullptr && !fused) unfused_.push_back(routed);
    }
  }

  // The peers of the calls that will now never run must not be left waiting. If the host's phase has failed, the
  // progress loop has already raised a fault for each call that was unfinished.
  void fail_from(Turn failed, std::span<const RoutedCall> calls) const {
    const Failure cause = current_failure();
    for (size_t i = 0; i < calls.size(); ++i) {
      NodeGroup& node = calls[i].node();
      if (turns_[i] > failed) node.raise(group_fault(node, cause.what()));
      if (turns_[i] == failed && failed.second != Phase::host) node.raise(cause);
    }
  }

  void launch_together() {
    entries_.clear();
    tracked_.clear();
    for (const RoutedCall* routed : phase_) {
      const Gpu::Scope scope(routed->queued->gpu());
      tracked_.push_back(before_queueing(*routed->queued, routed->call, routed->queued->choose_path(routed->call)));
      entries_.push_back({routed->queued, &routed->call});
    }
    entries_[0].backend->group_launcher(*entries_[0].call)->launch(entries_);
    for (size_t i = 0; i < entries_.size(); ++i) {
      const Gpu::Scope scope(entries_[i].backend->gpu());
      entries_[i].backend->queue()->tracker().after(tracked_[i]);
    }
  }

  void run_on_host() {
    host_calls_.clear();
    for (const RoutedCall* routed : phase_) {
      const NodeGroup& node = routed->node();
      node.calls().mark_started(record(node, signature_of(routed->call)));
      host_calls_.push_back({routed->host, &routed->call});
    }
    run_concurrently(host_calls_);
    for (const RoutedCall* routed : phase_) routed->node().calls().mark_finished(routed->node().calls().queued());
  }

  std::vector<Turn> turns_;
  std::vector<const RoutedCall*> phase_;
  std::vector<const RoutedCall*> unfused_;
  std::vector<GroupLauncher::Entry> entries_;
  std::vector<Tracker::TrackedCall> tracked_;
  std::vector<HostCall> host_calls_;
};

}  // namespace

Tracker::TrackedCall before_queueing(QueuedBackend& backend, const Call& call, Path path) {
  QueueWatch& queue = *backend.queue();
  const bool own_kernels = path.route == CallRoute::own_kernels;
  const bool captured = own_kernels ? path.channel != 0 : backend.is_capturing(call.stream);
  const Signature signature = signature_of(call, path);
  if (call.kind == ANYCCL_ALL_TO_ALL_V) record_parts(backend.node(), call);
  const uint64_t number = record(backend.node(), signature);
  queue.launch_check().check(signature, captured);
  if (call.kind == ANYCCL_ALL_TO_ALL_V) {
    for_each_part(backend.node(), call,
                  [&](const Signature& part, size_t) { queue.launch_check().check(part, captured); });
  }
  return queue.tracker().before(number, call, captured, own_kernels);
}

void run_call(HostBackend& backend, const Call& call) {
  const Signature signature = signature_of(call);
  const NodeGroup& node = backend.node();
  std::optional<Timing> began;
  if (const uint64_t sequence = node.calls().collective_count() + 1;
      node.timings().samples(sequence) && TimingRecord::suits(call))
    began = node.timings().begin(sequence);
  Operation& operation = backend.start(call, signature);
  // The call is recorded only now, so that the peers do not wait for that too.
  const uint64_t number = record(node, signature);
  node.calls().mark_started(number);
  run_to_completion(operation);
  if (began) [[unlikely]] {
    began->duration_ns = static_cast<uint64_t>(base::Clock::now().time_since_epoch() / std::chrono::nanoseconds(1) -
                                               began->called_at_ns);
    node.timings().add(*began);
  }
  node.calls().mark_finished(number);
  if (call.norm != nullptr) run_norm(backend.device(), call);
}

void run_call(QueuedBackend& backend, const Call& call) {
  backend.queue()->launch_check().make_room();
  const bool fused = queue_call(backend, call);
  if (call.norm != nullptr && !fused) run_norm(backend.device(), call);
}

void run_group(std::span<const RoutedCall> calls) {
  const base::Reused<GroupRun> group;
  group->run(calls);
}

}  // namespace anyccl::runtime
