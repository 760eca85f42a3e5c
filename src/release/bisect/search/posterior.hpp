// What the searches under noise share: a posterior over the explanations of the results, and the decisions that follow
// from it.
#pragma once

#include <array>
#include <utility>

#include "release/bisect/search/search.hpp"

namespace anyccl::release::bisect::noisy {

// A forecast holds the probability of each outcome of a run. Measurements are sorted into this many bins.
inline constexpr size_t kMostOutcomes = 12;
using Forecast = std::array<double, kMostOutcomes>;

// One explanation of the results. No result distinguishes the possible culprits between two tested positions, so those
// from `first` to `last` share a hypothesis in equal parts. The forecasts are for a run before and after the culprit.
struct Hypothesis {
  Belief::Kind kind = Belief::Kind::change;
  size_t first = 0;
  size_t last = 0;
  double probability = 0;
  Forecast old_side = {};
  Forecast new_side = {};
};

struct Posterior {
  // Ordered by position. Any two cover either the same positions or disjoint ones. Those of no change cover only
  // position 0.
  std::vector<Hypothesis> hypotheses;
  size_t outcomes = 2;
};

// Returns the outermost positions that can be tested, if there are any.
std::optional<std::pair<size_t, size_t>> testable_ends(std::span<const Availability> commits);

// Returns the advice for the start of a search, while an end has no result or there are no two positions to compare.
// After that it returns nothing. `tested` must be in ascending order.
std::optional<Advice> opening_advice(std::span<const size_t> tested, std::span<const Availability> commits);

struct Conclusion {
  Belief belief;  // Its `before` and `after` are not filled in.
  bool is_final = false;
};

Conclusion conclude(const Posterior& posterior, std::span<const Availability> commits, double confidence);

// Returns the position where a run is expected to say most about the culprit, allowing for the cost of a fetch.
std::optional<size_t> most_informative(const Posterior& posterior, std::span<const Availability> commits);

}  // namespace anyccl::release::bisect::noisy
