// Turns the steps that a search has found in a measurement into its answer.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "release/bisect/search/measurements.hpp"

namespace anyccl::release::bisect::noisy {
namespace {

// With noise, the value reported for each side is the median of at least this many runs, those nearest to the step.
constexpr size_t kRunsReported = 5;
// A step reverts another if they cancel to within this share of their size, or to within the noise.
constexpr double kLeftAfterRevert = 0.2;
// The steps must explain this share of the difference between the ends, or else the change counts as gradual.
constexpr double kLeastExplained = 1.0 / 3;

struct Side {
  double value = 0;
  double variance = 0;
};

// Takes the runs from `each` on, but none beyond the position `limit`.
template <class Iterator>
Side side_from(Iterator each, size_t limit, const Findings& findings) {
  std::vector<double> values = each->second;
  while (findings.noise > 0 && values.size() < kRunsReported && each->first != limit) {
    ++each;
    values.insert(values.end(), each->second.begin(), each->second.end());
  }
  const double value = median_of(values);
  const double deviation = findings.noise * (findings.noise_is_relative ? value : 1);
  return {value, deviation * deviation / static_cast<double>(values.size())};
}

// Changes of a positive measurement are compared as ratios, since a revert undoes a factor.
double size_of(const Step& step, bool as_ratio) {
  return as_ratio ? std::log(step.after / step.before) : step.after - step.before;
}

void mark_reverts(std::vector<Step>& steps, const Findings& findings) {
  const bool as_ratio = std::ranges::all_of(steps, [](const Step& step) { return step.before > 0 && step.after > 0; });
  const double noise = as_ratio == findings.noise_is_relative ? findings.noise : 0;
  std::vector<bool> is_paired(steps.size());
  for (size_t later = 1; later < steps.size(); ++later) {
    const double size = size_of(steps[later], as_ratio);
    double least_left = std::clamp(2 * noise, kLeftAfterRevert * std::abs(size), std::abs(size) / 2);
    std::optional<size_t> undone;
    for (size_t earlier = 0; earlier < later; ++earlier) {
      const double earlier_size = size_of(steps[earlier], as_ratio);
      double left = std::abs(earlier_size + size);
      // Each of two successive steps has its own estimate of the level between them. Leaving both out is less noisy.
      if (earlier + 1 == later && earlier_size * size < 0) {
        const Step both = {.before = steps[earlier].before, .after = steps[later].after};
        left = std::min(left, std::abs(size_of(both, as_ratio)));
      }
      if (is_paired[earlier] || left > least_left) continue;
      least_left = left;
      undone = earlier;
    }
    if (!undone) continue;
    steps[*undone].reverted_by = later;
    is_paired[*undone] = is_paired[later] = true;
  }
}

// Returns the largest step towards the new end's value. One that is reverted, or is a revert, is the last choice.
const Step* main_step(const std::vector<Step>& steps) {
  const auto rank = [&](const Step& step) {
    const auto index = static_cast<size_t>(&step - steps.data());
    const bool lasts = !step.reverted_by && std::ranges::count(steps, std::optional(index), &Step::reverted_by) == 0;
    const double share = step.share.value_or(0);
    return std::tuple(share > 0, lasts, share);
  };
  return steps.empty() ? nullptr : &*std::ranges::max_element(steps, {}, rank);
}

// In a short range, each commit of a gradual change is large enough to count as a step.
bool form_a_ramp(const std::vector<Step>& steps) {
  constexpr size_t kFewestSteps = 4;
  const auto is_small_rise = [](const Step& step) { return step.share > 0 && step.share < kLeastExplained; };
  return steps.size() >= kFewestSteps && steps.back().last - steps.front().first < 2 * steps.size() &&
         std::ranges::all_of(steps, is_small_rise);
}

}  // namespace

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]);
}

Belief explain(const Findings& findings, const Measurements& measured) {
  const auto& values = measured.by_position;
  const size_t oldest = values.begin()->first;
  const size_t newest = values.rbegin()->first;
  const Side old_end = side_from(values.begin(), oldest, findings);
  const Side new_end = side_from(values.rbegin(), newest, findings);
  const double difference = new_end.value - old_end.value;
  const bool ends_differ = findings.ends_differ && difference != 0;

  std::vector<Step> steps = findings.steps;
  std::ranges::sort(steps, {}, &Step::first);
  for (size_t i = 0; i < steps.size(); ++i) {
    Step& step = steps[i];
    const Side before = side_from(std::make_reverse_iterator(values.lower_bound(step.first)),
                                  i == 0 ? oldest : values.lower_bound(steps[i - 1].last)->first, findings);
    const Side after =
        side_from(values.lower_bound(step.last),
                  i + 1 == steps.size() ? newest : std::prev(values.lower_bound(steps[i + 1].first))->first, findings);
    step.before = before.value;
    step.after = after.value;
    if (!ends_differ) continue;
    const double share = (after.value - before.value) / difference;
    step.share = share;
    step.margin = 2 *
                  std::sqrt(before.variance + after.variance + share * share * (old_end.variance + new_end.variance)) /
                  std::abs(difference);
  }
  std::erase_if(
      steps, [](const Step& step) { return step.share && std::abs(*step.share) + step.margin / 4 < kSmallestShare; });
  mark_reverts(steps, findings);

  Belief belief = {.kind = ends_differ ? Belief::Kind::gradual : Belief::Kind::no_change, .steps = steps};
  if (!ends_differ && !steps.empty()) belief.confidence = std::ranges::min(steps, {}, &Step::confidence).confidence;
  double explained = 0;
  for (const Step& step : steps) explained += step.share.value_or(0) + step.margin / 2;
  if (const Step* step = main_step(steps); step != nullptr && explained >= kLeastExplained && !form_a_ramp(steps)) {
    belief = {Belief::Kind::change, step->first, step->last, step->confidence, step->before, step->after};
    belief.steps = steps;
  }
  return belief;
}

}  // namespace anyccl::release::bisect::noisy
