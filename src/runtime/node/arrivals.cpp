#include "runtime/node/arrivals.hpp"

#include <cmath>
#include <iomanip>

#include "base/text.hpp"

namespace anyccl::runtime {
namespace {

constexpr size_t kLeastSamples = 16;
constexpr double kLeastCost = 0.01;
constexpr double kFalseAlarms = 0.01;
constexpr double kMillion = 1e6;

// The Kullback-Leibler divergence of a coin that shows heads with chance `share` from one that does with chance `fair`.
double divergence(double share, double fair) {
  const double rest = share < 1 ? (1 - share) * std::log((1 - share) / (1 - fair)) : 0;
  return share * std::log(share / fair) + rest;
}

uint32_t per_million(double share) { return static_cast<uint32_t>(std::min(share, 1.0) * kMillion); }

}  // namespace

Arrival Arrival::of(int rank, const Timing& timing) {
  return {timing.sequence, timing.level, timing.called_at_ns, timing.duration_ns, timing.duration_ns, rank, 1};
}

void Arrival::merge(const Arrival& other) {
  if (ranks == 0) {
    *this = other;
    return;
  }
  level = std::max(level, other.level);
  ranks += other.ranks;
  total_ns += other.total_ns;
  if (other.shortest_ns < shortest_ns) last_rank = other.last_rank;
  shortest_ns = std::min(shortest_ns, other.shortest_ns);
}

LateRanks find_late_ranks(std::span<const Arrival> arrivals, size_t size) {
  LateRanks late{.samples = static_cast<uint32_t>(arrivals.size())};
  if (arrivals.size() < kLeastSamples || size < 2) return late;
  struct Totals {
    double calls = 0;
    double margins = 0;
  };
  std::map<int32_t, Totals> by_rank;
  Totals all;
  double squared_margins = 0;
  double in_calls_ns = 0;
  // The first call's delay came before the span.
  for (const Arrival& arrival : arrivals.subspan(1)) {
    const double calls = std::exp2(static_cast<double>(arrival.level));
    const double others_ns =
        static_cast<double>(arrival.total_ns - arrival.shortest_ns) / static_cast<double>(size - 1);
    const double margins = calls * (others_ns - static_cast<double>(arrival.shortest_ns));
    in_calls_ns += calls * others_ns;
    for (Totals* totals : {&all, &by_rank[arrival.last_rank]}) {
      totals->calls += calls;
      totals->margins += margins;
    }
    squared_margins += margins * margins;
  }
  if (all.margins <= 0) return late;
  // A program may queue its calls much faster than the GPU runs them.
  const double span_ns =
      std::max(in_calls_ns, static_cast<double>(arrivals.back().called_at_ns - arrivals.front().called_at_ns));

  std::vector<std::pair<int32_t, Totals>> ranks(by_rank.begin(), by_rank.end());
  std::ranges::stable_sort(ranks, std::greater(), [](const auto& entry) { return entry.second.margins; });
  const double effective_samples = all.margins * all.margins / squared_margins;
  const double fair = 1 / static_cast<double>(size);
  const auto is_unlikely = [&](const Totals& totals) {
    const double share = totals.margins / all.margins;
    return share > fair && effective_samples * divergence(share, fair) > -std::log(kFalseAlarms * fair);
  };
  double joint_cost = 0;
  for (const auto& [rank, totals] : ranks) joint_cost += is_unlikely(totals) ? totals.margins / span_ns : 0;
  for (; late.count < std::min(ranks.size(), late.entries.size()); ++late.count) {
    const auto& [rank, totals] = ranks[late.count];
    late.entries[late.count] = {rank, is_unlikely(totals) && joint_cost >= kLeastCost ? 1U : 0U,
                                per_million(totals.calls / all.calls), per_million(totals.margins / span_ns)};
  }
  return late;
}

std::string describe(const LateRanks& late) {
  if (late.ranks().empty()) return "";
  std::vector<int> slow;
  std::vector<std::string> parts;
  for (const LateRanks::Entry& entry : late.ranks()) {
    if (entry.is_slow != 0) slow.push_back(entry.rank);
    parts.push_back(base::concat(std::fixed, "rank ", entry.rank, " is last in ", std::setprecision(0),
                                 entry.last_per_million * 100 / kMillion, "% of calls and costs ", std::setprecision(1),
                                 entry.cost_per_million * 100 / kMillion, "% of the time"));
  }
  std::ranges::sort(slow);
  const std::string verdict =
      slow.empty() ? "no rank is slow" : base::name_ranks(slow) + (slow.size() == 1 ? " is slow" : " are slow");
  return base::concat(verdict, ": ", base::join(parts, "; "), " (", late.samples, " samples)");
}

}  // namespace anyccl::runtime
