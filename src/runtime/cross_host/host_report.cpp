#include "runtime/cross_host/host_report.hpp"

#include <set>

#include "runtime/node/host_arrivals.hpp"

namespace anyccl::runtime::cross_host {

HostReport report_of(const NodeGroup& node, const std::string& host_name) {
  // The states come first, since only a rank that is already gone cannot have made more calls than its record showed.
  const MemberSet crashed = node.crashed();
  const MemberSet gone = node.gone(node.peers());
  const MemberSet stopped = node.stopped();
  const auto state_of = [&](size_t index) {
    if (node.member(index).has_left_watch.load() != 0) return RankState::left;
    if (gone.contains(index)) return crashed.contains(index) ? RankState::dead : RankState::left;
    return stopped.contains(index) ? RankState::stopped : RankState::running;
  };
  HostReport report{.name = host_name};
  std::set<int32_t> awaited;
  for (size_t index = 0; index < node.size(); ++index) {
    const Member& member = node.member(index);
    RankReport& rank = report.ranks.emplace_back(RankReport{
        .rank = node.rank_of(index), .job_rank = member.info.job_rank, .pid = member.pid, .state = state_of(index)});
    rank.finished = member.calls.finished();
    rank.collectives = member.calls.collective_count();
    rank.last_collective = member.calls.collective(rank.collectives).value_or(RecordedCall()).number;
    for (const RecordedCall& call : member.calls.recent(1)) rank.last = call;
    const std::chrono::nanoseconds since(member.waiting_since.load());
    if (since.count() == 0 || rank.state != RankState::running) continue;
    rank.waiting_ms =
        static_cast<uint64_t>((base::Clock::now().time_since_epoch() - since) / std::chrono::milliseconds(1));
    for (const RecordedCall& call : member.calls.transfers_after(rank.finished)) awaited.insert(call.signature.peer);
  }
  report.arrivals = arrivals_on_host(node.header());
  report.awaited.assign(awaited.begin(), awaited.end());
  return report;
}

}  // namespace anyccl::runtime::cross_host
