#include <algorithm>
#include <cmath>

#include "release/bisect/search/posterior.hpp"

namespace anyccl::release::bisect::noisy {
namespace {

// Chooses the next run of a search under noise: the one whose outcome has the most mutual information with the
// culprit's position, weighted by what it costs to fetch the build.
//
// A remote build is chosen only if the best local one offers less than this fraction of its information.
constexpr double kWorthOfRemote = 0.75;
// A remote build right beside an unusable one loses this fraction of its worth, since it may well be unusable too. The
// loss falls off with the distance.
constexpr double kLossBesideUnusable = 0.3;
constexpr double kReachOfUnusable = 4;
// Positions with less probability than this between them are taken to be equally informative.
constexpr double kNegligibleProbability = 0.002;

double entropy_of(const Forecast& forecast, size_t outcomes) {
  double entropy = 0;
  for (size_t i = 0; i < outcomes; ++i) {
    if (forecast[i] > 0) entropy -= forecast[i] * std::log(forecast[i]);
  }
  return entropy;
}

// The distribution of a run's outcome, as a weighted sum over hypotheses.
struct Mixture {
  Forecast forecast = {};
  double entropy_given_culprit = 0;

  void add(const Forecast& part, double weight, size_t outcomes) {
    for (size_t i = 0; i < outcomes; ++i) forecast[i] += weight * part[i];
    entropy_given_culprit += weight * entropy_of(part, outcomes);
  }

  void add(const Mixture& part, double weight, size_t outcomes) {
    for (size_t i = 0; i < outcomes; ++i) forecast[i] += weight * part.forecast[i];
    entropy_given_culprit += weight * part.entropy_given_culprit;
  }

  double information(size_t outcomes) const { return entropy_of(forecast, outcomes) - entropy_given_culprit; }
};

// Returns, for each position, the mutual information between the culprit and a run there. One sweep from old to new is
// enough, because each step moves the run to the new side of just one more possible culprit.
std::vector<double> information_by_position(const Posterior& posterior, size_t positions) {
  const size_t outcomes = posterior.outcomes;
  Mixture mixture;
  for (const Hypothesis& each : posterior.hypotheses) mixture.add(each.old_side, each.probability, outcomes);
  std::vector<double> information(positions, mixture.information(outcomes));

  for (auto each = posterior.hypotheses.begin(); each != posterior.hypotheses.end();) {
    const size_t first = each->first;
    const size_t last = each->last;
    const auto width = static_cast<double>(last - first + 1);
    Mixture step;
    double probability = 0;
    for (; each != posterior.hypotheses.end() && each->first == first; ++each) {
      step.add(each->new_side, each->probability / width, outcomes);
      step.add(each->old_side, -each->probability / width, outcomes);
      probability += each->probability / width;
    }
    double steps = 0;
    for (size_t position = first; position <= last; ++position) {
      if (++steps * probability < kNegligibleProbability && position != first && position != last) {
        information[position] = information[position - 1];
        continue;
      }
      mixture.add(step, std::exchange(steps, 0), outcomes);
      information[position] = mixture.information(outcomes);
    }
  }
  return information;
}

std::vector<size_t> distances_to_unusable(std::span<const Availability> commits) {
  constexpr size_t kFar = size_t{1} << 30;
  std::vector<size_t> distances(commits.size());
  size_t distance = kFar;
  for (size_t i = 0; i < commits.size(); ++i) {
    distances[i] = distance = commits[i] == Availability::unusable ? 0 : distance + 1;
  }
  for (size_t i = commits.size(); i-- > 1;) distances[i - 1] = std::min(distances[i - 1], distances[i] + 1);
  return distances;
}

}  // namespace

std::optional<std::pair<size_t, size_t>> testable_ends(std::span<const Availability> commits) {
  size_t first = 0;
  while (first < commits.size() && !can_be_tested(commits[first])) ++first;
  if (first == commits.size()) return std::nullopt;
  size_t last = commits.size() - 1;
  while (!can_be_tested(commits[last])) --last;
  return std::pair(first, last);
}

std::optional<Advice> opening_advice(std::span<const size_t> tested, std::span<const Availability> commits) {
  Advice nothing_to_compare = {std::nullopt, {.kind = Belief::Kind::no_change}};
  if (const auto ends = testable_ends(commits)) {
    const auto [first, last] = *ends;
    if (tested.empty() && first == last) return nothing_to_compare;
    const Belief anywhere = {.first = (tested.empty() ? first : std::min(first, tested.front())) + 1,
                             .last = tested.empty() ? last : std::max(last, tested.back())};
    if (tested.empty() || first < tested.front()) return Advice{first, anywhere};
    if (last > tested.back()) return Advice{last, anywhere};
  }
  if (tested.size() < 2) return nothing_to_compare;
  return std::nullopt;
}

std::optional<size_t> most_informative(const Posterior& posterior, std::span<const Availability> commits) {
  const std::vector<double> information = information_by_position(posterior, commits.size());
  const std::vector<size_t> distances = distances_to_unusable(commits);
  std::optional<size_t> best;
  double best_worth = 0;
  for (size_t position = 0; position < commits.size(); ++position) {
    if (!can_be_tested(commits[position])) continue;
    double worth = information[position];
    if (commits[position] == Availability::remote) {
      const double nearness = kReachOfUnusable / (kReachOfUnusable + static_cast<double>(distances[position] - 1));
      worth *= kWorthOfRemote * (1 - kLossBesideUnusable * nearness);
    }
    if (best && worth <= best_worth) continue;
    best = position;
    best_worth = worth;
  }
  return best;
}

}  // namespace anyccl::release::bisect::noisy
