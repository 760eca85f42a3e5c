// The search for a metric that has shown no noise so far, such as a file's size. StepFilter measures steps in units of
// the noise, so without noise it would mistake the many small steps of such a metric for outliers.
#include <algorithm>
#include <cmath>

#include "release/bisect/search/measurements.hpp"
#include "release/bisect/search/posterior.hpp"

namespace anyccl::release::bisect::noisy {
namespace {

// Rounding may hide noise. This is the assumed chance that a noisy run still repeats its commit's value exactly.
constexpr double kChanceOfTieInNoise = 0.4;
// A verdict of no change ends the search with no culprit to confirm, so it may use only this fraction of the allowed
// doubt.
constexpr double kDoubtOfEqualValues = 0.2;

double chance_of_hidden_noise(const Measurements& measured) {
  return std::pow(kChanceOfTieInNoise, static_cast<double>(measured.runs.size() - measured.by_position.size()));
}

}  // namespace

std::optional<size_t> next_end(const Measurements& measured, std::span<const Availability> commits) {
  const auto ends = testable_ends(commits);
  if (!ends) return std::nullopt;
  return measured.in_turn(ends->first, ends->second);
}

Advice advise_on_equal_values(const Measurements& measured, std::span<const Availability> commits, double confidence) {
  const double doubt = chance_of_hidden_noise(measured);
  const bool is_final = doubt <= kDoubtOfEqualValues * (1 - confidence);
  return {is_final ? std::nullopt : next_end(measured, commits),
          {.kind = Belief::Kind::no_change, .confidence = 1 - doubt}};
}

// Bisects plainly, and each time keeps the half that has more of the difference. At the end it runs both sides of the
// culprit again, to check that the values repeat.
std::optional<Advice> advise_on_exact_values(const Measurements& measured, std::span<const Availability> commits,
                                             double confidence) {
  const auto& values = measured.by_position;
  Measurement older = {values.begin()->first, values.begin()->second.front()};
  Measurement newer = {values.rbegin()->first, values.rbegin()->second.front()};
  const auto both_repeated = [&] {
    return values.at(older.position).size() > 1 && values.at(newer.position).size() > 1;
  };
  if (!measured.repeatable || older.value == newer.value || !both_repeated()) return std::nullopt;

  for (const Measurement& run : measured.runs) {
    if (run.position <= older.position || run.position >= newer.position) continue;
    (std::abs(run.value - older.value) > std::abs(newer.value - run.value) ? newer : older) = run;
  }
  const Belief belief = {Belief::Kind::change, older.position + 1, newer.position,
                         1 - chance_of_hidden_noise(measured)};
  if (std::ranges::any_of(commits.subspan(belief.first, belief.last - belief.first), can_be_tested)) {
    const Hypothesis certain = {Belief::Kind::change, belief.first, belief.last, 1, {1, 0}, {0, 1}};
    return Advice{most_informative({.hypotheses = {certain}}, commits), belief};
  }
  const bool can_repeat = can_be_tested(commits[older.position]) && can_be_tested(commits[newer.position]);
  if (!can_repeat || (both_repeated() && belief.confidence >= confidence)) return Advice{std::nullopt, belief};
  return Advice{measured.in_turn(older.position, newer.position), belief};
}

}  // namespace anyccl::release::bisect::noisy
