#include "runtime/backends/mpi/scheduled_call.hpp"

#include <algorithm>

#include "runtime/backends/mpi/library.hpp"

namespace anyccl::runtime::mpi {
namespace {

using namespace std::chrono_literals;

// MPI counts in ints. Each piece that arrives also shows that the peer is alive, and restarts the deadline.
constexpr size_t kPieceBytes = size_t{16} << 20;

}  // namespace

void ScheduledCall::start(std::vector<Stage> stages) {
  stages_ = std::move(stages);
  stage_ = 0;
  begin_stage();
}

void ScheduledCall::begin_stage() {
  const Stage& stage = stages_[stage_];
  for (const Message& message : stage.messages) {
    for (size_t offset = 0; offset < message.bytes; offset += kPieceBytes) {
      std::byte* const data = static_cast<std::byte*>(const_cast<void*>(message.data)) + offset;
      const size_t bytes = std::min(kPieceBytes, message.bytes - offset);
      pending_.push_back({message.sends ? network_.send(data, bytes, message.peer, tag_)
                                        : network_.receive(data, bytes, message.peer, tag_),
                          message.peer});
    }
  }
  if (stage.local) running_ = &local_.start(*stage.local);
}

Progress ScheduledCall::advance() {
  bool moved = false;
  if (running_ != nullptr) {
    const Progress progress = running_->advance();
    moved = progress != Progress::none;
    if (progress == Progress::done) running_ = nullptr;
  }
  // Testing one request moves them all along.
  const auto first_open =
      std::ranges::find_if_not(pending_, [&](Pending& entry) { return network_.is_done(entry.request); });
  moved |= first_open != pending_.begin();
  pending_.erase(pending_.begin(), first_open);
  if (running_ != nullptr || !pending_.empty()) {
    if (!moved) relay_.listen();
    return moved ? Progress::some : Progress::none;
  }
  if (stages_[stage_].then) stages_[stage_].then();
  if (++stage_ == stages_.size()) return Progress::done;
  begin_stage();
  return Progress::some;
}

std::vector<int> ScheduledCall::missing_elsewhere() const {
  // Only the oldest is known to be unfinished.
  return pending_.empty() ? std::vector<int>() : std::vector{pending_.front().peer};
}

// Nothing here is quick enough to be worth spinning for, and MPI moves data only while it is polled. The graces let
// the rank nearest to a straggler report first: its own host, then those that wait on the network, then their hosts.
WaitStyle ScheduledCall::wait_style() const {
  if (!pending_.empty()) return {.spin_for = {}, .yield_for = 100ms, .grace = 300ms};
  return {.spin_for = {}, .yield_for = 2ms, .grace = stage_ == 0 ? 0ms : 600ms};
}

void ScheduledCall::abandon() noexcept {
  if (running_ != nullptr) running_->abandon();
  for (Pending& entry : pending_) network_.withdraw(entry.request);
  if (!std::exchange(pending_, {}).empty()) keep_for_good(std::move(stages_));
  relay_.announce();
}

}  // namespace anyccl::runtime::mpi
