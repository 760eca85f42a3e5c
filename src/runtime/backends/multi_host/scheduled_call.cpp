#include "runtime/backends/multi_host/scheduled_call.hpp"

#include <algorithm>

#include "base/scope_exit.hpp"
#include "runtime/core/log.hpp"

namespace anyccl::runtime::multi_host {
namespace {

using namespace std::chrono_literals;

// Messages are cut into pieces because MPI counts in ints. Each piece that arrives also shows that the peer is alive,
// and restarts the deadline.
constexpr size_t kPieceBytes = size_t{16} << 20;

}  // namespace

void ScheduledCall::start(std::vector<Task> tasks, const Signature& signature) {
  signature_ = signature;
  tasks_ = std::move(tasks);
  task_ = 0;
  try {
    begin_task();
  } catch (const std::exception&) {
    node().raise(current_failure());
    abandon();
    throw;
  }
}

void ScheduledCall::begin_task() {
  const Task& task = tasks_[task_];
  const Tag tag = task.uses_callers_memory ? tag_ : Tag::own_memory;
  reads_callers_memory_elsewhere_ = false;
  for (const Message& message : task.messages) {
    reads_callers_memory_elsewhere_ |=
        task.uses_callers_memory && !message.sends && transport_.may_read_late(message.bytes);
    for (size_t offset = 0; offset < message.bytes; offset += kPieceBytes) {
      std::byte* const data = static_cast<std::byte*>(const_cast<void*>(message.data)) + offset;
      const size_t bytes = std::min(kPieceBytes, message.bytes - offset);
      pending_.push_back(message.sends ? transport_.send(data, bytes, message.peer, tag)
                                       : transport_.receive(data, bytes, message.peer, tag));
    }
  }
  if (task.local) running_ = &local_.start(*task.local, signature_);
}

Progress ScheduledCall::advance() {
  bool moved = false;
  if (running_ != nullptr) {
    const Progress progress = running_->advance();
    moved = progress != Progress::none;
    if (progress == Progress::done) running_ = nullptr;
  }
  // Testing any one request lets MPI make progress on all of them.
  auto first_open = pending_.begin();
  {
    // A request that has ended must not be taken back, even if testing the next one throws.
    const base::ScopeExit forget_ended([&] { pending_.erase(pending_.begin(), first_open); });
    while (first_open != pending_.end() && transport_.is_done(*first_open)) ++first_open;
    moved |= first_open != pending_.begin();
  }
  if (running_ != nullptr || !pending_.empty()) {
    if (!moved) relay_.listen_now_and_then();
    return moved ? Progress::some : Progress::none;
  }
  // A sender that has given up has its buffer back, and MPI reads whatever that holds by now. But the sender has told
  // this rank of the fault before, so the data counts only if no fault has come.
  if (reads_callers_memory_elsewhere_) {
    relay_.listen();
    node().throw_if_faulted();
  }
  if (tasks_[task_].then) tasks_[task_].then();
  if (++task_ == tasks_.size()) return Progress::done;
  begin_task();
  return Progress::some;
}

// A later task within the host needs all its members, so one that is gone is lost even while this rank waits elsewhere.
MemberSet ScheduledCall::required() const {
  for (size_t later = task_ + 1; later < tasks_.size(); ++later) {
    if (tasks_[later].local) return node().peers();
  }
  return running_ != nullptr ? running_->required() : MemberSet{};
}

std::vector<int> ScheduledCall::missing_elsewhere() const {
  // Requests are tested in order, so only the oldest is known to be unfinished.
  return pending_.empty() ? std::vector<int>() : std::vector{pending_.front().peer};
}

// Nothing here is quick enough to be worth spinning for. Even yielding would slow a library's own threads, where they
// share this rank's core. The graces let the ranks nearest to a straggler reach their deadline first, since their
// message names it best. Those are the ranks on its own host, then those that wait for it on the network, and then the
// rest of their hosts.
WaitStyle ScheduledCall::wait_style() const {
  const bool polls = transport_.needs_polling();
  if (!pending_.empty()) return {.spin_for = {}, .yield_for = polls ? 100ms : 0ms, .grace = 300ms};
  return {.spin_for = {}, .yield_for = polls ? 2ms : 50us, .grace = task_ == 0 ? 0ms : 600ms};
}

void ScheduledCall::abandon() noexcept {
  if (running_ != nullptr) running_->abandon();
  relay_.announce();
  if (pending_.empty()) return;
  try {
    const bool uses_callers_memory = tasks_[task_].uses_callers_memory;
    const auto memory = std::make_shared<std::pair<Task, std::shared_ptr<Scratch>>>(tasks_[task_], scratch_);
    // Another member may have announced the fault, but only this rank's own notice is sure to be ahead of its data.
    transport_.send_fault(node().fault(),
                          transport_.take_back(std::exchange(pending_, {}), uses_callers_memory, memory));
  } catch (const std::exception& error) {
    log_line(error.what());
  }
}

}  // namespace anyccl::runtime::multi_host
