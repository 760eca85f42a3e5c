// What the searches under noise share: a probability for each explanation of the results, and what follows from them.
#pragma once

#include <array>
#include <utility>

#include "release/bisect/search/search.hpp"

namespace anyccl::release::bisect::noisy {

// The chance of each outcome of a run. Measurements are sorted into so many bins.
inline constexpr size_t kMostOutcomes = 12;
using Forecast = std::array<double, kMostOutcomes>;

// No result tells apart the culprits between two tested positions, so they share a hypothesis, in equal parts.
struct Hypothesis {
  Belief::Kind kind = Belief::Kind::change;
  size_t first = 0;
  size_t last = 0;
  double probability = 0;
  Forecast old_side = {};
  Forecast new_side = {};
};

struct Posterior {
  // Ordered by position. Any two have the same positions, or none in common. Those of no change have only position 0.
  std::vector<Hypothesis> hypotheses;
  size_t outcomes = 2;
};

// The outermost positions that can be tested, if there are any.
std::optional<std::pair<size_t, size_t>> testable_ends(std::span<const Availability> commits);

// The advice while an end has no result, or there are no two positions to compare. `tested` is in ascending order.
std::optional<Advice> opening_advice(std::span<const size_t> tested, std::span<const Availability> commits);

struct Conclusion {
  Belief belief;  // Without `before` and `after`.
  bool is_final = false;
};

Conclusion conclude(const Posterior& posterior, std::span<const Availability> commits, double confidence);

// Where a run is expected to say most about the culprit, allowing for the cost of a fetch.
std::optional<size_t> most_informative(const Posterior& posterior, std::span<const Availability> commits);

}  // namespace anyccl::release::bisect::noisy
