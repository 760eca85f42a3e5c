#include "runtime/cross_host/judge.hpp"

#include <algorithm>
#include <set>

#include "runtime/node/faults.hpp"

namespace anyccl::runtime::cross_host {
namespace {

constexpr size_t kMostNamed = 8;
// A rank may exit just after its last call, while the others' side of that is still finishing.
constexpr uint64_t kLeastWaitMs = 500;

bool is_waiting(const RankReport& rank) { return rank.state == RankState::running && rank.waiting_ms >= kLeastWaitMs; }

}  // namespace

// What the waiting ranks of all hosts that still report are waiting in.
struct Judge::Waits {
  const RankReport* longest = nullptr;  // This is null if no rank is waiting.
  uint64_t collectives = 0;             // The most that one of them has called.
  bool in_collective = false;           // One of them has a collective that has not finished.
  bool in_graph = false;                // One waits in a replay, whose calls are not on record.
  std::set<int> awaited;                // The other ends of their sends and receives.

  std::string circumstances() const {
    return base::concat(" while rank ", longest->rank, " waited ",
                        longest->has_open_call() ? "for " : "in a graph after ", name_call(longest->last));
  }
};

Judge::Ruling Judge::rule(std::vector<HostReport> reports, base::Clock::duration elapsed, const CallLog& log) {
  for (auto& [id, host] : hosts_) host.silent_for += elapsed;
  for (HostReport& report : reports) {
    Host& host = hosts_[report.id()];
    if (report.beat != host.report.beat) host.silent_for = {};
    arrivals_.add(report);
    host.report = std::move(report);
  }
  find_hosts_that_work_unheard();
  age_ += elapsed;
  Ruling ruling;
  ruling.summary.late = arrivals_.late_ranks();
  for (const auto& [id, host] : hosts_) {
    if (host.is_silent() && ruling.summary.silent.size() < kMostNamed) ruling.summary.silent.push_back(id);
  }
  ruling.fault = compare_calls(log, ruling.summary);
  if (const size_t unheard = count_unheard_ranks(); age_ >= kUnheardAfter) {
    ruling.unheard_ranks = unheard;
  } else if (unheard != 0) {
    ruling.summary.agreed = 0;  // The hosts keep their first calls for those that have yet to report.
  }
  const Waits waits = find_waits();
  if (waits.longest == nullptr) return ruling;
  if (!ruling.fault) ruling.fault = find_lost_ranks(waits);
  if (!ruling.fault) ruling.fault = find_lost_hosts(waits);
  ruling.summary.holdup = describe_holdup(waits);
  return ruling;
}

// A host that is behind the judge's own is checked here, and one that is ahead checks the summary's newest call itself.
// Either way a difference shows only as a hash, so the host is then asked for its calls.
std::optional<Failure> Judge::compare_calls(const CallLog& log, Summary& summary) {
  summary.newest = log.newest();
  summary.agreed = summary.newest.sequence;
  std::map<uint64_t, const HostReport*> unchecked;
  const HostReport* first_sender = nullptr;
  const auto ask = [&](const HostReport& report) {
    if (summary.asked.size() < kMostNamed) summary.asked.push_back(report.id());
  };
  for (auto& [id, host] : hosts_) {
    const HostReport& report = host.report;
    const std::optional<bool> agrees = log.agrees_with(report.newest);
    host.agreed = std::max({host.agreed, report.agreed, agrees == true ? report.newest.sequence : 0});
    if (!host.is_silent() && !report.is_over()) summary.agreed = std::min(summary.agreed, host.agreed);
    if (agrees == false || report.differs) ask(report);
    if (!agrees) {
      const HostReport& twin = *unchecked.try_emplace(report.newest.sequence, &report).first->second;
      if (twin.newest.history != report.newest.history) {
        ask(twin);
        ask(report);
      }
    }
    // A host that has gone cannot answer, but its newest call may be the very one that differs.
    const bool cannot_answer = agrees == false && (report.is_over() || host.is_silent());
    if (report.calls.empty() && !cannot_answer) continue;
    const std::span calls = report.calls.empty() ? std::span(&report.newest, 1) : std::span(report.calls);
    if (std::optional<Failure> mismatch = first_difference(calls, log.excerpt())) return mismatch;
    if (first_sender == nullptr) first_sender = &report;
    if (std::optional<Failure> mismatch = first_difference(calls, first_sender->calls)) return mismatch;
  }
  return std::nullopt;
}

void Judge::find_hosts_that_work_unheard() {
  uint64_t most_called = 0;
  std::optional<uint64_t> least_finished;
  for (const auto& [id, host] : hosts_) {
    for (const RankReport& rank : host.report.ranks) {
      most_called = std::max(most_called, rank.collectives);
      if (!host.is_silent() && !rank.is_gone())
        least_finished = std::min(least_finished.value_or(UINT64_MAX), rank.finished_collectives());
    }
  }
  for (auto& [id, host] : hosts_) {
    if (!host.is_silent()) host.collectives_before_silence = most_called;
    host.is_alive_unheard = host.is_silent() && least_finished > host.collectives_before_silence;
  }
}

size_t Judge::count_unheard_ranks() const {
  size_t heard = 0;
  for (const auto& [id, host] : hosts_) heard += host.report.ranks.size();
  return static_cast<size_t>(size_) - heard;
}

Judge::Waits Judge::find_waits() const {
  Waits waits;
  for (const auto& [id, host] : hosts_) {
    if (host.is_silent()) continue;
    for (const RankReport& rank : host.report.ranks) {
      if (!is_waiting(rank)) continue;
      if (waits.longest == nullptr || rank.waiting_ms > waits.longest->waiting_ms) waits.longest = &rank;
      waits.collectives = std::max(waits.collectives, rank.collectives);
      waits.in_collective |= rank.has_open_collective();
      waits.in_graph |= !rank.has_open_call();
      waits.awaited.insert(host.report.awaited.begin(), host.report.awaited.end());
    }
  }
  return waits;
}

std::optional<Failure> Judge::find_lost_ranks(const Waits& waits) const {
  const std::vector<PlacedRank> lost = ranks_where([&](const Host&, const RankReport& rank) {
    if (rank.is_gone() && rank.collectives < waits.collectives) return true;
    // A rank that has left has done its part of the calls that it made.
    return rank.state == RankState::dead &&
           ((rank.has_open_call() && waits.in_collective) || waits.in_graph || waits.awaited.contains(rank.rank));
  });
  if (lost.empty()) return std::nullopt;
  const std::vector<int> ranks = numbers_of(lost);
  return Failure(ANYCCL_PEER_LOST,
                 base::concat("lost ", name_ranks(ranks), waits.circumstances(), ": ", describe_ranks(lost)), ranks);
}

std::optional<Failure> Judge::find_lost_hosts(const Waits& waits) const {
  if (std::chrono::milliseconds(waits.longest->waiting_ms) < lost_after_ - kSilentAfter) return std::nullopt;
  // If most hosts fall silent together, the channel is the likelier cause.
  const auto silent = std::ranges::count_if(hosts_, [](const auto& entry) { return entry.second.is_silent(); });
  if (2 * static_cast<size_t>(silent) > hosts_.size() || !find_awaited_ranks(waits).empty()) return std::nullopt;
  const std::vector<PlacedRank> lost = ranks_where([&](const Host& host, const RankReport& rank) {
    return host.is_silent() && host.silent_for >= lost_after_ && !host.is_alive_unheard && !rank.is_gone();
  });
  if (lost.empty()) return std::nullopt;
  const std::vector<int> ranks = numbers_of(lost);
  return Failure(ANYCCL_PEER_LOST,
                 base::concat("lost ", name_ranks(ranks), waits.circumstances(), ": ", describe_ranks(lost),
                              " (ANYCCL_SILENCE_TIMEOUT sets the limit)"),
                 ranks);
}

// A rank that is itself waiting is not to blame, because another one holds it up.
std::vector<Judge::PlacedRank> Judge::find_awaited_ranks(const Waits& waits) const {
  const auto idle_ranks_where = [&](auto predicate) {
    return ranks_where([&](const Host& host, const RankReport& rank) {
      return !host.is_silent() && rank.state != RankState::stopped && rank.waiting_ms == 0 && predicate(rank);
    });
  };
  std::vector<PlacedRank> late = ranks_where(
      [](const Host& host, const RankReport& rank) { return !host.is_silent() && rank.state == RankState::stopped; });
  if (late.empty())
    late = idle_ranks_where([&](const RankReport& rank) { return rank.collectives < waits.collectives; });
  if (late.empty()) late = idle_ranks_where([&](const RankReport& rank) { return waits.awaited.contains(rank.rank); });
  if (late.empty() && waits.in_graph) late = idle_ranks_where([](const RankReport& rank) { return !rank.is_gone(); });
  return late;
}

std::optional<Failure> Judge::describe_holdup(const Waits& waits) const {
  std::vector<PlacedRank> blamed = find_awaited_ranks(waits);
  if (blamed.empty()) blamed = ranks_where([](const Host& host, const RankReport&) { return host.is_silent(); });
  if (!blamed.empty()) return Failure(ANYCCL_TIMEOUT, describe_ranks(blamed), numbers_of(blamed));
  if (const size_t unheard = count_unheard_ranks(); unheard != 0)
    return Failure(ANYCCL_TIMEOUT,
                   base::concat("no rank that reports lags behind, but ", unheard, " have never reported"));
  return Failure(ANYCCL_TIMEOUT, "no rank on any host lags behind, so the network or a GPU is stuck or slow");
}

template <class Predicate>
std::vector<Judge::PlacedRank> Judge::ranks_where(Predicate predicate) const {
  std::vector<PlacedRank> found;
  for (const auto& [id, host] : hosts_) {
    for (const RankReport& rank : host.report.ranks) {
      if (predicate(host, rank)) found.push_back({&host, &rank});
    }
  }
  std::ranges::sort(found, {}, [](const PlacedRank& each) { return each.rank->rank; });
  return found;
}

// A fault's record in shared memory holds no more ranks than a node group can have.
std::vector<int> Judge::numbers_of(const std::vector<PlacedRank>& ranks) {
  std::vector<int> numbers;
  for (size_t i = 0; i < std::min(ranks.size(), kMaxMembers); ++i) numbers.push_back(ranks[i].rank->rank);
  return numbers;
}

std::string Judge::describe_ranks(const std::vector<PlacedRank>& ranks) {
  std::vector<std::string> sentences;
  for (const auto& [host, rank] : std::span(ranks).first(std::min(ranks.size(), kMostNamed))) {
    std::string text =
        name_rank(rank->rank, rank->job_rank, rank->pid, host->report.name, rank->state == RankState::stopped);
    if (rank->is_gone()) {
      text += rank->state == RankState::left ? " left the communicator and" : " exited or was killed and";
    } else if (host->is_silent()) {
      text += base::concat(" is on a host that has been silent for ", host->silent_for / std::chrono::seconds(1),
                           " s, and");
    }
    sentences.push_back(text + " " + describe_last_call(rank->last, rank->finished));
  }
  if (ranks.size() > kMostNamed) sentences.push_back(base::concat("and ", ranks.size() - kMostNamed, " more"));
  return base::join(sentences, "; ");
}

}  // namespace anyccl::runtime::cross_host
