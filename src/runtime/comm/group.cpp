#include "runtime/comm/group.hpp"

#include <algorithm>

#include "base/scope_exit.hpp"
#include "runtime/comm/trace.hpp"
#include "runtime/norm/norm.hpp"
#include "runtime/team/faults.hpp"

namespace anyccl::runtime {

Group& Group::current() {
  thread_local Group group;
  return group;
}

void Group::add(Communicator& communicator, Backend& backend, const Call& call) {
  calls_.push_back({&backend, call});
  if (call.norm != nullptr) calls_.back().call.norm = &norms_.emplace_back(*call.norm);
  if (call.uneven != nullptr) calls_.back().call.uneven = &parts_.emplace_back(*call.uneven);
  if (!uses(communicator)) communicators_.push_back(&communicator);
}

void Group::spoil(const Failure& failure) {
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
  const base::ScopeExit forget([&] { clear(); });
  if (failure_) throw Failure(*failure_);
  check_own_transfers();
  if (tracing.load(std::memory_order_relaxed)) return run_traced_from(0);
  run();
}

// The group is a slice on the track of each of its communicators.
void Group::run_traced_from(size_t index) {
  if (index == communicators_.size()) return run();
  std::vector<std::string> calls;
  for (const GroupedCall& entry : calls_) {
    if (&entry.backend->team() == &communicators_[index]->team()) calls.push_back(describe(signature_of(entry.call)));
  }
  run_traced(communicators_[index]->team(), "group", base::join(calls, "; "), [&] { run_traced_from(index + 1); });
}

void Group::cancel() {
  close_one("group_cancel");
  if (is_open()) {
    spoil({ANYCCL_INVALID_ARGUMENT, "group_end: a group inside this one was cancelled"});
  } else {
    clear();
  }
}

void Group::check_own_transfers() const {
  for (const Communicator* communicator : communicators_) {
    int unreceived = 0;
    for (const auto& [backend, call] : calls_) {
      if (&backend->team() == &communicator->team() && is_transfer(call.kind) && call.root == communicator->rank()) {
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
    communicator->team().throw_if_faulted();
    turns_.emplace_back(*communicator);
  }
  for (const GroupedCall& entry : calls_) {
    GroupRunner* runner = &entry.backend->group_runner();
    if (std::ranges::count(runners_, runner) == 0) runners_.push_back(runner);
  }
  std::ranges::sort(runners_, {}, &GroupRunner::order);
  for (auto runner = runners_.begin(); runner != runners_.end(); ++runner) {
    batch_.clear();
    for (const GroupedCall& entry : calls_) {
      if (&entry.backend->group_runner() == *runner) batch_.push_back(&entry);
    }
    try {
      (*runner)->run(batch_);
    } catch (const std::exception& cause) {
      // The peers of the calls that now never run must not be left waiting.
      for (const GroupedCall& entry : calls_) {
        if (std::find(runner + 1, runners_.end(), &entry.backend->group_runner()) == runners_.end()) continue;
        entry.backend->team().raise(group_fault(entry.backend->team(), cause.what()));
      }
      throw;
    }
  }
  for (const GroupedCall& entry : calls_) {
    if (entry.call.norm != nullptr) finish_norm(*entry.backend, entry.call);
  }
}

void Group::clear() {
  turns_.clear();
  runners_.clear();
  calls_.clear();
  communicators_.clear();
  parts_.clear();
  norms_.clear();
  failure_.reset();
}

}  // namespace anyccl::runtime
