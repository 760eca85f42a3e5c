#include "runtime/comm/group.hpp"

#include <algorithm>

#include "base/scope_exit.hpp"
#include "base/thread_object.hpp"
#include "runtime/comm/trace.hpp"

namespace anyccl::runtime {

std::unique_ptr<Group>& Group::of_this_thread() { return base::thread_object<std::unique_ptr<Group>>(); }

Group& Group::current() {
  std::unique_ptr<Group>& group = of_this_thread();
  if (!group) group = std::make_unique<Group>();
  return *group;
}

void Group::add(Communicator& communicator, const RoutedCall& routed) {
  const Call& call = routed.call;
  calls_.push_back(routed);
  if (call.norm != nullptr) calls_.back().call.norm = &norms_.emplace_back(*call.norm);
  if (call.uneven != nullptr) calls_.back().call.uneven = &parts_.emplace_back(*call.uneven);
  if (!uses(communicator)) communicators_.push_back(&communicator);
}

void Group::mark_failed(const Failure& failure) {
  if (!failure_) failure_ = failure;
}

bool Group::uses(const Communicator& communicator) const {
  return std::ranges::count(communicators_, &communicator) != 0;
}

void Group::check_closed(const char* function) {
  if (is_open())
    fail(ANYCCL_INVALID_ARGUMENT, function, ": not allowed inside a group, whose calls run only at its end");
}

void Group::close_one(const char* function) {
  if (depth == 0) fail(ANYCCL_INVALID_ARGUMENT, function, ": no group is open on this thread");
  --depth;
}

void Group::end() {
  close_one("group_end");
  if (is_open()) return;
  // While the calls run, a hook or a signal handler that opens a group gets a new one.
  std::unique_ptr<Group> running = std::move(of_this_thread());
  const base::ScopeExit forget([&] {
    clear();
    if (!is_open()) of_this_thread() = std::move(running);
  });
  if (failure_) throw Failure(*failure_);
  check_own_transfers();
  if (tracing.load(std::memory_order_relaxed)) return run_traced_from(0);
  run();
}

// In the trace, the group shows as one slice on the track of each of its communicators.
void Group::run_traced_from(size_t index) {
  if (index == communicators_.size()) return run();
  std::vector<std::string> calls;
  for (const RoutedCall& entry : calls_) {
    if (&entry.node() == &communicators_[index]->node()) calls.push_back(describe(signature_of(entry.call)));
  }
  run_traced(communicators_[index]->node(), "group", base::join(calls, "; "), [&] { run_traced_from(index + 1); });
}

void Group::cancel() {
  close_one("group_cancel");
  if (is_open()) {
    mark_failed({ANYCCL_INVALID_ARGUMENT, "group_end: a group inside this one was cancelled"});
  } else {
    clear();
  }
}

void Group::check_own_transfers() const {
  for (const Communicator* communicator : communicators_) {
    int unreceived = 0;
    for (const RoutedCall& entry : calls_) {
      const Call& call = entry.call;
      if (&entry.node() == &communicator->node() && is_point_to_point(call.kind) && call.peer == communicator->rank()) {
        unreceived += call.kind == ANYCCL_SEND ? 1 : -1;
      }
    }
    if (unreceived != 0) {
      fail(ANYCCL_INVALID_ARGUMENT, "group_end: rank ", communicator->rank(),
           "'s sends to itself and receives from itself do not pair up");
    }
  }
}

void Group::run() {
  for (Communicator* communicator : communicators_) {
    communicator->node().throw_if_faulted();
    guards_.emplace_back(*communicator);
  }
  run_group(calls_);
}

void Group::clear() {
  guards_.clear();
  calls_.clear();
  communicators_.clear();
  parts_.clear();
  norms_.clear();
  failure_.reset();
}

}  // namespace anyccl::runtime
