#include "runtime/monitor/fault_notice.hpp"

#include <algorithm>
#include <chrono>

namespace anyccl::runtime {
namespace {

constexpr auto kWaitForPeersHandlers = std::chrono::milliseconds(500);
constexpr auto kHeldUpAfter = std::chrono::milliseconds(200);

bool all_are_told(const NodeGroup& node) {
  MemberSet untold;
  node.peers().for_each([&](size_t member) {
    if (node.member(member).awaits_fault.load() != 0) untold.add(member);
  });
  return node.member(node.me()).awaits_fault.load() == 0 && node.gone(untold) == untold;
}

void clear_flags(const NodeGroup& node) {
  for (size_t member = 0; member < node.size(); ++member) node.member(member).awaits_fault.store(0);
}

}  // namespace

void FaultNotice::set_handler(const NodeGroup& node, anyccl_fault_handler handler, void* context) {
  const std::lock_guard lock(mutex_);
  if (handler != nullptr) node.throw_if_faulted();
  handler_ = handler;
  context_ = context;
  has_handler_.store(handler != nullptr);
  node.member(node.me()).awaits_fault.store(handler != nullptr ? 1 : 0);
}

bool FaultNotice::advance(const NodeGroup& node, const std::function<bool(bool may_poll)>& may_be_spoiled,
                          const std::function<std::vector<AffectedGroup>()>& spread) {
  std::atomic<uint32_t>& awaits = node.member(node.me()).awaits_fault;
  if (!waiting_for_peers_) {
    spoils_results_ = may_be_spoiled(!has_handler() || awaits.load() != 0);
    call_handler(node);
    waiting_for_peers_.emplace();
  }
  // This is repeated until the release, because a program that has not been told goes on queueing calls.
  const std::vector<AffectedGroup> affected = spoils_results_ ? spread() : std::vector<AffectedGroup>();
  for (const AffectedGroup& group : affected) {
    if (group.ended_by_us) ended_by_us_.push_back(group.node);
  }
  std::erase_if(ended_by_us_, [](const std::weak_ptr<NodeGroup>& group) {
    const std::shared_ptr<NodeGroup> other = group.lock();
    return !other || all_are_told(*other);
  });
  if (ended_by_us_.empty()) awaits.store(0);

  const auto is_told = [](const AffectedGroup& group) { return all_are_told(*group.node); };
  const bool all_told = all_are_told(node) && std::ranges::all_of(affected, is_told);
  if (!all_told && waiting_for_peers_->read() < kWaitForPeersHandlers) return false;
  clear_flags(node);
  for (const AffectedGroup& group : affected) clear_flags(*group.node);
  over_.store(true);
  return true;
}

bool FaultNotice::advance_held(const NodeGroup& node, const std::function<bool()>& is_held_up) {
  node.member(node.me()).awaits_fault.store(0);
  if (!spoils_results_) {
    // Work that was about to finish when a peer aborted must be left to do so. After a mismatch none can be trusted.
    if (!is_held_up()) {
      held_up_.reset();
    } else if (!held_up_) {
      held_up_.emplace();
    }
    spoils_results_ = held_up_ && (held_up_->read() >= kHeldUpAfter || node.fault().status() == ANYCCL_MISMATCH);
    if (spoils_results_) call_handler(node);
  }
  over_.store(is_released());
  return is_over();
}

void FaultNotice::call_handler(const NodeGroup& node) {
  const std::lock_guard lock(mutex_);
  if (handler_ == nullptr) return;
  node.dump_once();  // The handler may end the process.
  const Failure failure = node.fault();
  const anyccl_fault fault = {.status = failure.status(),
                              .message = failure.what(),
                              .ranks = failure.ranks().data(),
                              .rank_count = static_cast<int>(failure.ranks().size()),
                              .spoils_results = spoils_results_ ? 1 : 0};
  handler_(context_, &fault);
}

}  // namespace anyccl::runtime
