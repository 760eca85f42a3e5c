#include "release/bisect/search/series.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace anyccl::release::bisect::noisy {
namespace {

// Runs of two positions form a pair only if they are at most this many runs apart.
constexpr size_t kReachOfPair = 2;
// A value is an outlier if it lies this many standard deviations from the median.
constexpr double kOutlierDistance = 3.5;

// Returns the mean of the values that are no outliers, provided that those are the majority.
Estimate trimmed_mean(std::vector<double> values, double deviation) {
  if (values.empty()) return {0, HUGE_VAL};
  const double median = median_of(values);
  const size_t all = values.size();
  std::erase_if(values, [&](double value) { return std::abs(value - median) > kOutlierDistance * deviation; });
  if (2 * values.size() <= all) return {median, HUGE_VAL};
  const auto count = static_cast<double>(values.size());
  return {std::accumulate(values.begin(), values.end(), 0.0) / count, deviation / std::sqrt(count), values.size()};
}

// Takes the differences between successive runs of each position. Their median gives a rough scale by which to drop
// outliers, and the root mean square of the rest is the estimate.
double noise_of(const Measurements& measured, double resolution) {
  constexpr double kMedianOfNormal = 0.6745;
  constexpr double kLeastNoise = 1e-13;
  const double least = std::max(resolution / std::sqrt(12.0), kLeastNoise);
  std::vector<double> distances;
  for (const auto& [position, values] : measured.by_position) {
    for (size_t i = 1; i < values.size(); ++i)
      distances.push_back(std::abs(values[i] - values[i - 1]) / std::numbers::sqrt2);
  }
  if (distances.empty()) return least;
  const double rough = std::max(median_of(distances) / kMedianOfNormal, least);
  std::erase_if(distances, [&](double distance) { return distance > kOutlierDistance * rough; });
  const double squares = std::inner_product(distances.begin(), distances.end(), distances.begin(), 0.0);
  return std::max(std::sqrt(squares / static_cast<double>(distances.size())), least);
}

}  // namespace

Series::Series(Measurements scaled, double resolution)
    : measured_(std::move(scaled)), noise_(noise_of(measured_, resolution)) {}

Estimate Series::level_at(size_t position, size_t first_run) const {
  std::vector<double> values;
  for (const Measurement& run : std::span(measured_.runs).subspan(first_run)) {
    if (run.position == position) values.push_back(run.value);
  }
  return trimmed_mean(values, noise_);
}

Division Series::clearest_division(size_t near, size_t far) const {
  const auto first = measured_.by_position.lower_bound(std::min(near, far));
  const auto end = measured_.by_position.upper_bound(std::max(near, far));
  const auto level_of = [&](auto from, auto to) {
    std::vector<double> values;
    for (; from != to; ++from) values.insert(values.end(), from->second.begin(), from->second.end());
    return trimmed_mean(values, noise_);
  };
  Division clearest;
  double most_errors = -1;
  for (auto cut = std::next(first); cut != end; ++cut) {
    const Estimate older = level_of(first, cut);
    const Estimate newer = level_of(cut, end);
    const Estimate difference = newer - older;
    const double errors = std::abs(difference.value) / difference.error;
    if (errors <= most_errors) continue;
    most_errors = errors;
    clearest = near < far ? Division{older, newer} : Division{newer, older};
  }
  return clearest;
}

Pairs Series::pairs(size_t older, size_t newer) const {
  const std::vector<Measurement>& runs = measured_.runs;
  Pairs pairs;
  std::optional<size_t> unpaired;
  for (size_t i = runs.size(); i-- > 0;) {
    const Measurement& run = runs[i];
    if (run.position != older && run.position != newer) continue;
    if (!unpaired || *unpaired - i > kReachOfPair || runs[*unpaired].position == run.position) {
      unpaired = i;
      continue;
    }
    const double difference = run.value - runs[*unpaired].value;
    pairs.differences.push_back(run.position == newer ? difference : -difference);
    pairs.ends_just_now |= i + kReachOfPair + 1 >= runs.size();
    unpaired.reset();
  }
  return pairs;
}

Estimate Series::paired_difference(size_t older, size_t newer) const {
  return trimmed_mean(pairs(older, newer).differences, std::numbers::sqrt2 * noise_);
}

}  // namespace anyccl::release::bisect::noisy
