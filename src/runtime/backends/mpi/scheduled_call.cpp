#include "runtime/backends/mpi/scheduled_call.hpp"

#include <algorithm>

#include "runtime/backends/mpi/library.hpp"

namespace anyccl::runtime::mpi {
namespace {

using namespace std::chrono_literals;

// Messages are cut into pieces because MPI counts in ints. Each piece that arrives also shows that the peer is alive,
// and restarts the deadline.
constexpr size_t kPieceBytes = size_t{16} << 20;

}  // namespace

void ScheduledCall::start(std::vector<Task> tasks) {
  tasks_ = std::move(tasks);
  task_ = 0;
  begin_task();
}

void ScheduledCall::begin_task() {
  const Task& task = tasks_[task_];
  for (const Message& message : task.messages) {
    for (size_t offset = 0; offset < message.bytes; offset += kPieceBytes) {
      std::byte* const data = static_cast<std::byte*>(const_cast<void*>(message.data)) + offset;
      const size_t bytes = std::min(kPieceBytes, message.bytes - offset);
      pending_.push_back({message.sends ? network_.send(data, bytes, message.peer, tag_)
                                        : network_.receive(data, bytes, message.peer, tag_),
                          message.peer});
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
  const auto first_open =
      std::ranges::find_if_not(pending_, [&](Pending& entry) { return network_.is_done(entry.request); });
  moved |= first_open != pending_.begin();
  pending_.erase(pending_.begin(), first_open);
  if (running_ != nullptr || !pending_.empty()) {
    if (!moved) relay_.listen();
    return moved ? Progress::some : Progress::none;
  }
  if (tasks_[task_].then) tasks_[task_].then();
  if (++task_ == tasks_.size()) return Progress::done;
  begin_task();
  return Progress::some;
}

std::vector<int> ScheduledCall::missing_elsewhere() const {
  // Requests are tested in order, so only the oldest is known to be unfinished.
  return pending_.empty() ? std::vector<int>() : std::vector{pending_.front().peer};
}

// Nothing here is quick enough to be worth spinning for, and MPI moves data only while it is polled. The graces let the
// ranks nearest to a straggler reach their deadline first, since their message names it best. Those are the ranks on
// its own host, then those that wait for it on the network, and then the rest of their hosts.
WaitStyle ScheduledCall::wait_style() const {
  if (!pending_.empty()) return {.spin_for = {}, .yield_for = 100ms, .grace = 300ms};
  return {.spin_for = {}, .yield_for = 2ms, .grace = task_ == 0 ? 0ms : 600ms};
}

void ScheduledCall::abandon() noexcept {
  if (running_ != nullptr) running_->abandon();
  for (Pending& entry : pending_) network_.withdraw(entry.request);
  if (!std::exchange(pending_, {}).empty()) leak(std::move(tasks_));
  relay_.announce();
}

}  // namespace anyccl::runtime::mpi
