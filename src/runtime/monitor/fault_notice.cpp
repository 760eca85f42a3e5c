#include "runtime/monitor/fault_notice.hpp"

#include <chrono>

namespace anyccl::runtime {
namespace {

constexpr auto kWaitForPeersHandlers = std::chrono::milliseconds(500);

}  // namespace

void FaultNotice::set_handler(const NodeGroup& node, anyccl_fault_handler handler, void* context) {
  const std::lock_guard lock(mutex_);
  if (handler != nullptr) node.throw_if_faulted();
  handler_ = handler;
  context_ = context;
  node.member(node.me()).awaits_fault.store(handler != nullptr ? 1 : 0);
}

bool FaultNotice::advance(const NodeGroup& node, const std::function<bool(bool may_poll)>& may_be_spoiled) {
  if (!waiting_for_peers_) {
    call_handler(node, may_be_spoiled);
    waiting_for_peers_.emplace();
  }
  MemberSet untold;
  node.peers().for_each([&](size_t member) {
    if (node.member(member).awaits_fault.load() != 0) untold.add(member);
  });
  if (node.gone(untold) != untold && waiting_for_peers_->read() < kWaitForPeersHandlers) return false;
  untold.for_each([&](size_t member) { node.member(member).awaits_fault.store(0); });
  over_.store(true);
  return true;
}

void FaultNotice::call_handler(const NodeGroup& node, const std::function<bool(bool may_poll)>& may_be_spoiled) {
  const std::lock_guard lock(mutex_);
  if (handler_ == nullptr) return;
  node.dump_once();  // The handler may end the process.
  std::atomic<uint32_t>& awaits = node.member(node.me()).awaits_fault;
  const Failure failure = node.fault();
  const anyccl_fault fault = {.status = failure.status(),
                              .message = failure.what(),
                              .ranks = failure.ranks().data(),
                              .rank_count = static_cast<int>(failure.ranks().size()),
                              .spoils_results = may_be_spoiled(awaits.load() != 0) ? 1 : 0};
  handler_(context_, &fault);
  awaits.store(0);
}

}  // namespace anyccl::runtime
