#include "cli/status/diagnosis.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"

namespace anyccl::cli::status {
namespace {

using base::concat;
using base::name_ranks;

template <class Predicate>
std::vector<int> ranks_where(const CommunicatorRecord& record, Predicate predicate) {
  std::vector<int> ranks;
  for (const auto& [number, rank] : record.ranks) {
    if (predicate(rank)) ranks.push_back(number);
  }
  return ranks;
}

std::vector<int> ranks_in_state(const CommunicatorRecord& record, std::string_view state) {
  return ranks_where(record, [&](const RankRecord& rank) { return rank.state == state; });
}

bool is_waiting(const RankRecord& rank) { return rank.state == "running" && rank.waiting_seconds.has_value(); }

bool waits_in_collective(const RankRecord& rank) {
  const auto oldest = std::ranges::find_if(rank.calls, [](const CallEntry& call) { return call.state != "finished"; });
  return oldest != rank.calls.end() && oldest->collective.has_value();
}

// Finds the first collective on which the records differ. The ranks outside the largest group that agrees are to blame,
// or all ranks if there is a tie.
std::optional<Diagnosis> find_mismatch(const CommunicatorRecord& record) {
  std::map<uint32_t, std::map<std::string, std::vector<int>>> ranks_by_call;
  for (const auto& [number, rank] : record.ranks) {
    for (const CallEntry& call : rank.calls) {
      if (call.collective) ranks_by_call[*call.collective][call.call].push_back(number);
    }
  }
  for (const auto& [collective, by_call] : ranks_by_call) {
    if (by_call.size() < 2) continue;
    std::multiset<size_t, std::greater<>> sizes;
    for (const auto& [call, ranks] : by_call) sizes.insert(ranks.size());
    const bool tied = sizes.count(*sizes.begin()) > 1;
    Diagnosis found{"mismatch", {}, ""};
    std::vector<std::string> sides;
    for (const auto& [call, ranks] : by_call) {
      const bool blamed = tied || ranks.size() < *sizes.begin();
      if (blamed) found.ranks.insert(found.ranks.end(), ranks.begin(), ranks.end());
      sides.insert(blamed ? sides.begin() : sides.end(), concat(name_ranks(ranks), " called ", call));
    }
    std::ranges::sort(found.ranks);
    found.explanation = concat("at collective ", collective, ", ", base::join(sides, " but "));
    return found;
  }
  return std::nullopt;
}

std::optional<Diagnosis> from_fault(const CommunicatorRecord& record, std::string_view status, const char* verdict) {
  for (const Fault& fault : record.faults) {
    if (fault.status == status && !fault.ranks.empty()) return Diagnosis{verdict, fault.ranks, fault.message};
  }
  return std::nullopt;
}

std::optional<Diagnosis> find_laggards(const CommunicatorRecord& record) {
  const auto collectives = [](const auto& entry) { return entry.second.collectives; };
  const uint64_t fewest = std::ranges::min_element(record.ranks, {}, collectives)->second.collectives;
  const auto ahead = std::ranges::max_element(record.ranks, {}, collectives);
  if (ahead->second.collectives == fewest) return std::nullopt;
  // A rank that is itself waiting is not to blame, because another one holds it up.
  const std::vector<int> ranks =
      ranks_where(record, [&](const RankRecord& rank) { return rank.collectives == fewest && !is_waiting(rank); });
  if (ranks.empty()) return std::nullopt;
  std::string awaited;
  for (const CallEntry& call : ahead->second.calls) {
    if (call.collective == static_cast<uint32_t>(fewest + 1)) awaited = ", " + call.call + ",";
  }
  return Diagnosis{"missing", ranks,
                   concat(name_ranks(ranks), " did not call collective ", fewest + 1, awaited, " which rank ",
                          ahead->first, " has called")};
}

// Follows who waits for whom, until it reaches the ranks that wait for nobody.
std::optional<Diagnosis> find_end_of_waits(const CommunicatorRecord& record) {
  std::set<int> awaited;
  for (const auto& [number, rank] : record.ranks) awaited.insert(rank.waiting_for.begin(), rank.waiting_for.end());
  if (awaited.empty()) return std::nullopt;
  std::vector<int> idle;
  std::set<std::string> hosts;
  for (const int number : awaited) {
    const auto rank = record.ranks.find(number);
    if (rank == record.ranks.end() || !is_waiting(rank->second)) idle.push_back(number);
    if (rank != record.ranks.end()) hosts.insert(rank->second.host);
  }
  if (!idle.empty()) return Diagnosis{"missing", idle, "the others wait for " + name_ranks(idle)};
  const std::vector<int> circle(awaited.begin(), awaited.end());
  const std::string explanation = name_ranks(circle) + " wait for each other";
  if (hosts.size() == 1) return Diagnosis{"deadlock", circle, explanation};
  const bool same_call = std::ranges::all_of(circle, [&](int number) {
    const std::vector<CallEntry>& own = record.ranks.at(number).calls;
    return !own.empty() && own.back().collective &&
           record.ranks.at(number).collectives == record.ranks.at(circle[0]).collectives;
  });
  // Collectives that agree cannot deadlock, so the network may be at fault. The ranks need not be in the same one,
  // since a link may fail when one host has finished a call and another has not.
  if (same_call ||
      std::ranges::all_of(circle, [&](int number) { return waits_in_collective(record.ranks.at(number)); }))
    return std::nullopt;
  return Diagnosis{"deadlock", circle, explanation + "; if their sends and receives match, suspect the network"};
}

}  // namespace

Diagnosis diagnose(const CommunicatorRecord& record, bool from_dumps) {
  if (auto found = find_mismatch(record)) return *found;
  if (auto found = from_fault(record, "mismatch", "mismatch")) return *found;
  if (auto found = from_fault(record, "peer lost", "lost")) return *found;
  if (auto found = from_fault(record, "aborted", "aborted")) return *found;
  if (record.faults.empty() && ranks_where(record, is_waiting).empty() &&
      ranks_in_state(record, "not joined").empty()) {
    return {"ok", {}, "no rank is waiting for another"};
  }

  for (const auto& [state, verdict, words] :
       {std::tuple{"dead", "lost", " exited or was killed"},
        {"stopped", "missing", " stopped"},
        {"silent", "missing", " no longer report, nor does any other rank of their host"},
        {"not joined", "missing", " did not join"}}) {
    const std::vector<int> ranks = ranks_in_state(record, state);
    if (!ranks.empty()) return {verdict, ranks, name_ranks(ranks) + words};
  }
  std::vector<int> silent;
  for (int number = 0; from_dumps && number < record.size; ++number) {
    if (!record.ranks.contains(number)) silent.push_back(number);
  }
  if (auto found = record.ranks.empty() ? std::nullopt : find_laggards(record)) return *found;
  if (!silent.empty()) {
    return {"missing", silent,
            name_ranks(silent) + " left no dump: no rank on that host saw the fault, or its folder was not given"};
  }
  if (auto found = find_end_of_waits(record)) return *found;
  return {"undecided",
          {},
          "all ranks on record made the same calls; suspect the network, a GPU, or a rank on another host"};
}

}  // namespace anyccl::cli::status
