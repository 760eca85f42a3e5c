#include "runtime/node/faults.hpp"

#include <algorithm>

namespace anyccl::runtime {
namespace {

constexpr size_t kMostDetailed = 8;

std::vector<int> ranks_of(const NodeGroup& node, const MemberSet& members) {
  std::vector<int> ranks;
  members.for_each([&](size_t member) { ranks.push_back(node.rank_of(member)); });
  return ranks;
}

// The host matters only if the communicator has several.
std::string name_member(const NodeGroup& node, size_t index) {
  const Member& member = node.member(index);
  return name_rank(node.rank_of(index), member.info.job_rank, member.pid, node.has_all_ranks() ? "" : host_name(),
                   node.stopped().contains(index));
}

std::string last_call(const CallRecord& calls) {
  const std::vector<RecordedCall> last = calls.recent(1);
  return describe_last_call(last.empty() ? RecordedCall() : last[0], calls.finished());
}

// Says what the rank that reports the fault was doing.
std::string own_activity(const NodeGroup& node, std::string_view given) {
  if (!given.empty()) return std::string(given);
  if (node.header().ready.load() == 0) return creation_activity(node);
  const CallRecord& calls = node.calls();
  const uint64_t finished = calls.finished();
  const std::vector<RecordedCall> open = calls.recent(std::max<uint64_t>(calls.queued() - finished, 1));
  if (open.empty()) return "anyccl_wait";
  if (open[0].number <= finished) return "the work after " + name_call(open[0]);
  return name_call(open[0]) + (open.size() > 1 ? base::concat(" and ", open.size() - 1, " more") : "");
}

template <class Describe>
std::string detail(const MemberSet& members, Describe describe_member) {
  std::vector<std::string> sentences;
  size_t total = 0;
  members.for_each([&](size_t member) {
    if (++total <= kMostDetailed) sentences.push_back(describe_member(member));
  });
  if (total > kMostDetailed) sentences.push_back(base::concat("and ", total - kMostDetailed, " more"));
  return base::join(sentences, "; ");
}

// `circumstances` follows the words "lost rank N".
Failure loss_of(const NodeGroup& node, const MemberSet& lost, const std::string& circumstances) {
  const std::string who = detail(lost, [&](size_t index) {
    const Member& member = node.member(index);
    if (member.presence.load() == Presence::absent)
      return base::concat("rank ", node.rank_of(index), " exited while joining");
    return base::concat(name_member(node, index),
                        member.presence.load() == Presence::left ? " left the communicator" : " exited or was killed",
                        " and ", last_call(member.calls));
  });
  const std::vector<int> ranks = ranks_of(node, lost);
  return {ANYCCL_PEER_LOST, base::concat("lost ", name_ranks(ranks), circumstances, ": ", who), ranks};
}

}  // namespace

std::string name_rank(int rank, int job_rank, int pid, const std::string& host, bool is_stopped) {
  return base::concat("rank ", rank, " (pid ", pid, host.empty() ? "" : " on " + base::printable(host),
                      job_rank == rank ? "" : base::concat(", rank ", job_rank, " of the job"),
                      is_stopped ? ", stopped)" : ")");
}

std::string name_call(const RecordedCall& call) {
  return base::concat("#", call.number, " ", describe(call.signature));
}

std::string describe_last_call(const RecordedCall& last, uint64_t finished) {
  if (last.number == 0) return "has made no call";
  return base::concat("last called ", name_call(last),
                      finished >= last.number ? ", which finished" : ", which has not finished");
}

std::string creation_activity(const NodeGroup& node) {
  const bool is_derived = node.origin().kind != CallKind::comm_create;
  return "creating the communicator" + (is_derived ? " of " + describe(node.origin()) : "");
}

Failure mismatch_fault(int rank, const Signature& call, int other_rank, const Signature& other_call) {
  // The route matters to a reader only where it is all that differs, as it can be on the hybrid back end.
  Signature rerouted = call;
  rerouted.path = other_call.path;
  const bool names_route = call.path.route != other_call.path.route && rerouted == other_call;
  const auto text = [&](const Signature& each) {
    if (!names_route) return describe(each);
    return describe(each) + (each.path.route == CallRoute::own_kernels ? " through direct" : " through vendor");
  };
  const bool in_order = rank < other_rank;
  const auto [low, high] = std::minmax(rank, other_rank);
  return {ANYCCL_MISMATCH,
          base::concat("ranks disagree: rank ", low, " called ", text(in_order ? call : other_call), " but rank ", high,
                       " called ", text(in_order ? other_call : call),
                       "; all ranks must make the same calls in the same order"),
          {low, high}};
}

Failure pair_mismatch_fault(int sender, const std::string& sent, int receiver, const std::string& expected) {
  std::vector<int> ranks = {std::min(sender, receiver)};
  if (sender != receiver) ranks.push_back(std::max(sender, receiver));
  return {ANYCCL_MISMATCH,
          base::concat("ranks disagree: rank ", sender, " called ", sent, " but rank ", receiver, " called ", expected,
                       "; both ends must give the same count and type"),
          ranks};
}

Failure part_mismatch_fault(anyccl_dtype dtype, int sender, size_t sent_bytes, int receiver, size_t expected_bytes) {
  return pair_mismatch_fault(sender, describe(part_signature(ANYCCL_SEND, dtype, receiver, sent_bytes)), receiver,
                             describe(part_signature(ANYCCL_RECV, dtype, sender, expected_bytes)));
}

Failure lost_fault(const NodeGroup& node, const MemberSet& lost, std::string_view activity) {
  return loss_of(node, lost,
                 base::concat(" while rank ", node.info().rank, " waited in ", own_activity(node, activity)));
}

Failure crashed_fault(const NodeGroup& node, const MemberSet& lost) {
  return loss_of(node, lost, base::concat(", as anyccl_comm_status found on rank ", node.info().rank));
}

Failure timeout_fault(const NodeGroup& node, const MemberSet& awaited, const std::vector<int>& elsewhere,
                      std::string_view activity) {
  // A member that was stopped while it waited still seems to wait, so only the state of its process tells.
  MemberSet missing = awaited.empty() && elsewhere.empty() ? node.stopped() : awaited;
  // No rank can join while the group's creator is stopped, so those that are absent are then not to blame.
  if (const size_t creator = node.header().creator; node.header().ready.load() == 0 && node.stopped().contains(creator))
    missing = MemberSet::of(creator);
  std::vector<int> ranks = ranks_of(node, missing);
  std::vector<std::string> reasons;
  if (!missing.empty()) {
    reasons.push_back(detail(missing, [&](size_t index) {
      const Member& member = node.member(index);
      if (member.presence.load() == Presence::absent)
        return base::concat("rank ", node.rank_of(index), " has not joined");
      return name_member(node, index) + " " + last_call(member.calls);
    }));
  }
  if (!node.absent().empty() && node.assumes_one_host())
    reasons.emplace_back("a rank on another host can be found only through MPI or ANYCCL_RENDEZVOUS_DIR");
  // The judge sees all hosts, and so knows if the members that this rank waits for are held up themselves.
  if (const std::optional<Failure> holdup = node.holdup(); holdup && (missing.empty() || !holdup->ranks().empty())) {
    ranks = holdup->ranks();
    reasons = {holdup->what()};
  } else if (!elsewhere.empty() || (missing.empty() && !node.has_all_ranks())) {
    reasons.emplace_back(
        "the delay is on another host or in the network; with ANYCCL_DUMP_DIR set, `anyccl status --merge` tells more");
  }
  ranks.insert(ranks.end(), elsewhere.begin(), elsewhere.end());
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  if (reasons.empty())
    reasons.emplace_back("no rank lags behind, so the work on the GPU's stream is itself stuck or slow");
  return {
      ANYCCL_TIMEOUT,
      base::concat("rank ", node.info().rank, " timed out after ", base::to_seconds(node.wait_policy().timeout),
                   " s in ", own_activity(node, activity), ranks.empty() ? "" : ", waiting for " + name_ranks(ranks),
                   ": ", base::join(reasons, "; "), " (ANYCCL_TIMEOUT sets the deadline)"),
      ranks};
}

Failure creation_fault(int rank, const Failure& cause) {
  if (!cause.ranks().empty()) return cause;
  return {cause.status(), base::concat("rank ", rank, " could not create the communicator: ", cause.what()), {rank}};
}

Failure aborted_fault(const NodeGroup& node, std::string_view how) {
  const int rank = node.rank_of(node.me());
  return {ANYCCL_ABORTED, base::concat("the communicator is aborted: rank ", rank, " ", how), {rank}};
}

Failure stopped_fault(const NodeGroup& node, const MemberSet& awaited) {
  std::vector<int> ranks = ranks_of(node, awaited);
  std::string who = detail(
      awaited, [&](size_t index) { return name_member(node, index) + " " + last_call(node.member(index).calls); });
  if (const std::optional<Failure> holdup = node.holdup(); holdup && !holdup->ranks().empty()) {
    ranks = holdup->ranks();
    who = holdup->what();
  }
  return aborted_fault(node, base::concat("gave up in ", own_activity(node, {}),
                                          who.empty() ? "" : ", waiting for " + name_ranks(ranks) + ": ", who));
}

Failure group_fault(const NodeGroup& node, std::string_view cause) {
  return aborted_fault(node, base::concat("had a failure in the same group: ", cause));
}

}  // namespace anyccl::runtime
