// The search for a metric that has shown no noise so far, such as a file's size. StepFilter measures steps in units of
// the noise, so without noise it would mistake the many small steps of such a metric for outliers.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "release/bisect/search/measurements.hpp"
#include "release/bisect/search/posterior.hpp"

namespace anyccl::release::bisect::noisy {
namespace {

// Rounding may hide noise. This is the assumed chance that a noisy run still repeats its commit's value exactly.
constexpr double kChanceOfTieInNoise = 0.4;
// A verdict of no change ends the search with no culprit to confirm, so it may use only this fraction of the allowed
// doubt.
constexpr double kDoubtOfEqualValues = 0.2;
// A span without results is looked into if it exceeds this share of the range. In a plain bisection that takes one
// more run if the step lies in the older half, and none otherwise.
constexpr double kLongestUnmeasured = 0.4;

double chance_of_hidden_noise(const Measurements& measured) {
  return std::pow(kChanceOfTieInNoise, static_cast<double>(measured.runs.size() - measured.by_position.size()));
}

}  // namespace

std::optional<size_t> next_end(const Measurements& measured, std::span<const Availability> commits) {
  const auto ends = testable_ends(commits);
  if (!ends) return std::nullopt;
  return measured.in_turn(ends->first, ends->second);
}

std::optional<size_t> place_to_look_for_revert(const Measurements& measured, std::span<const Availability> commits,
                                               size_t from, size_t to) {
  const auto& values = measured.by_position;
  const auto range = static_cast<double>(values.rbegin()->first - values.begin()->first);
  size_t older = 0;
  size_t newer = 0;
  for (auto each = values.lower_bound(from); each != values.end() && each->first < to; ++each) {
    const auto next = std::next(each);
    if (next != values.end() && next->first - each->first > newer - older)
      std::tie(older, newer) = std::pair(each->first, next->first);
  }
  if (static_cast<double>(newer - older) <= kLongestUnmeasured * range) return std::nullopt;
  const size_t middle = std::midpoint(older, newer);
  for (size_t distance = 0; middle + distance < newer; ++distance) {
    for (const size_t position : {middle + distance, middle - distance}) {
      if (position > older && position < newer && can_be_tested(commits[position])) return position;
    }
  }
  return std::nullopt;
}

Advice advise_on_equal_values(const Measurements& measured, std::span<const Availability> commits, double confidence) {
  const double doubt = chance_of_hidden_noise(measured);
  const bool is_final = doubt <= kDoubtOfEqualValues * (1 - confidence);
  return {is_final ? std::nullopt : next_end(measured, commits),
          {.kind = Belief::Kind::no_change, .confidence = 1 - doubt}};
}

// Halves each interval between two results that holds a fair share of the difference between the ends, the largest
// first. An interval that cannot be halved is a step, and both its sides are run again to check that the values repeat.
// What is left over at the end is spread over many commits.
std::optional<Advice> advise_on_exact_values(const Measurements& measured, std::span<const Availability> commits,
                                             double confidence) {
  const auto& values = measured.by_position;
  const auto has_repeated = [&](size_t position) { return values.at(position).size() > 1; };
  const double difference = values.rbegin()->second.front() - values.begin()->second.front();
  if (!measured.repeatable || difference == 0 || !has_repeated(values.begin()->first) ||
      !has_repeated(values.rbegin()->first))
    return std::nullopt;

  std::vector<Step> intervals;
  for (auto older = values.begin(), newer = std::next(older); newer != values.end(); older = newer++) {
    const Step interval = {older->first + 1, newer->first, 1 - chance_of_hidden_noise(measured), older->second.front(),
                           newer->second.front()};
    if (std::abs(interval.after - interval.before) >= kSmallestShare * std::abs(difference))
      intervals.push_back(interval);
  }
  std::ranges::sort(intervals, {},
                    [](const Step& each) { return std::pair(-std::abs(each.after - each.before), each.first); });

  Findings findings;
  for (const Step& step : intervals) {
    if (findings.steps.size() == kMostSteps) break;
    const auto go_on_at = [&](std::optional<size_t> next) {
      return Advice{next,
                    {.first = step.first,
                     .last = step.last,
                     .confidence = intervals.size() == 1 ? step.confidence : 0,
                     .steps = explain(findings, measured).steps}};
    };
    if (std::ranges::any_of(commits.subspan(step.first, step.last - step.first), can_be_tested)) {
      const Hypothesis certain = {Belief::Kind::change, step.first, step.last, 1, {1, 0}, {0, 1}};
      return go_on_at(most_informative({.hypotheses = {certain}}, commits));
    }
    const size_t older = step.first - 1;
    const bool is_checked = has_repeated(older) && has_repeated(step.last) && step.confidence >= confidence;
    if (!is_checked && can_be_tested(commits[older]) && can_be_tested(commits[step.last]))
      return go_on_at(measured.in_turn(older, step.last));
    findings.steps.push_back(step);
  }
  const Belief belief = explain(findings, measured);
  if (belief.kind != Belief::Kind::change) return Advice{std::nullopt, belief};
  return Advice{place_to_look_for_revert(measured, commits, belief.last, values.rbegin()->first), belief};
}

}  // namespace anyccl::release::bisect::noisy
