#include "release/bisect/search/step_filter.hpp"

#include <algorithm>
#include <limits>

namespace anyccl::release::bisect::noisy {
namespace {

// A standard deviation, in those of the noise.
struct Scale {
  double prior = 0;
  double deviation = 0;

  double variance() const { return deviation * deviation; }
};

constexpr double kPriorOfNoStep = 0.25;
// Each is a normal density times the step squared, which keeps a change apart from none. The smallest step looked for
// is about half the noise: under 1% of the prior lies below that, and locating it takes more runs than a usual budget
// has.
constexpr std::array<Scale, 5> kSteps = {{{0.4, 1.1}, {0.3, 3.5}, {0.2, 20}, {0.08, 400}, {0.02, 3e4}}};
constexpr std::array<Pace, 4> kPaces = {
    {{0.6, 0, 0, 0}, {0.22, 0.1, 0.06, 0.005}, {0.13, 0.4, 0.2, 0.02}, {0.05, 2, 1.5, 0.2}}};
constexpr std::array<Scale, 3> kOutliers = {{{0.02, 5}, {0.03, 30}, {0.008, 500}}};
constexpr std::array<Scale, 2> kShifts = {{{0.002, 6}, {0.001, 100}}};
// Within so many standard deviations of a firm prediction, a run is neither an outlier nor a shift.
constexpr double kOrdinaryError = 2;
constexpr double kErrorsThatShowTheNoise = 5;

// Tracks that are further than this below the likeliest are dropped, but every group keeps a few: it may yet recover.
constexpr double kLogWeightKept = 11;
constexpr size_t kFewestTracks = 10;
constexpr size_t kMostTracks = 160;

bool is_ordinary(const Track& track, bool new_side, double value) {
  const double doubt = track.variance_of_mean(new_side);
  const double error = value - track.mean(new_side);
  return track.errors >= kErrorsThatShowTheNoise && doubt < kOutliers[0].variance() &&
         error * error < kOrdinaryError * kOrdinaryError * (1 + doubt) * track.noise_variance();
}

// Whether two tracks will fare alike from now on.
bool are_alike(const Track& one, const Track& other) {
  if (one.pace != other.pace || one.prior_step_variance != other.prior_step_variance) return false;
  const double noise = one.noise_variance();
  const auto close = [&](double difference, double variance, double other_variance) {
    return difference * difference <= 0.25 * variance * noise && variance <= 2 * other_variance &&
           other_variance <= 2 * variance;
  };
  return std::abs(one.squares - other.squares) <= one.squares / std::sqrt(one.errors) &&
         close(one.level - other.level, one.level_level, other.level_level) &&
         close(one.step - other.step, one.step_step, other.step_step);
}

// The filter works with a normal prior for the step. This factor makes that the prior of kSteps.
double step_prior_factor(const Track& track) {
  if (track.prior_step_variance == 0) return 1;
  return (track.step * track.step / track.noise_variance() + track.step_step) / track.prior_step_variance;
}

using BinEdges = std::array<double, kMostOutcomes - 1>;

BinEdges bins_around(const Track& track) {
  BinEdges edges = {track.level + track.step / 2};
  size_t count = 1;
  for (const bool new_side : {false, true}) {
    const double deviation = std::sqrt((1 + track.variance_of_mean(new_side)) * track.noise_variance());
    for (const double distance : {-2.0, -0.9, 0.0, 0.9, 2.0})
      edges[count++] = track.mean(new_side) + distance * deviation;
  }
  std::ranges::sort(edges);
  return edges;
}

// By Student's t with 4 degrees of freedom, which allows for outliers and is cheap.
void add_to_forecast(Forecast& forecast, const BinEdges& edges, double weight, double mean, double variance) {
  double below = 0;
  for (size_t i = 0; i < edges.size(); ++i) {
    const double distance = edges[i] - mean;
    const double sine = distance / std::sqrt(distance * distance + 4 * variance);
    const double cumulative = 0.5 + sine * (3 - sine * sine) / 4;
    forecast[i] += weight * (cumulative - below);
    below = cumulative;
  }
  forecast.back() += weight * (1 - below);
}

// A step up and a step down are separate hypotheses. Mixed, they would predict the same on both sides, and no run would
// seem worth making.
void add_to_forecasts(std::array<Hypothesis, 2>& by_direction, const BinEdges& edges, const Track& track,
                      double weight) {
  const double noise = track.noise_variance();
  const auto add = [&](double part, double level, double step, double old_doubt, double new_doubt) {
    Hypothesis& hypothesis = by_direction[step > 0 ? 1 : 0];
    hypothesis.probability += part;
    add_to_forecast(hypothesis.old_side, edges, part, level, (1 + old_doubt) * noise);
    add_to_forecast(hypothesis.new_side, edges, part, level + step, (1 + new_doubt) * noise);
  };
  const double step_variance = track.step_step * noise;
  if (track.step * track.step >= 3 * step_variance) {
    add(weight, track.level, track.step, track.variance_of_mean(false), track.variance_of_mean(true));
    return;
  }
  // Three-point Gauss-Hermite quadrature over the step.
  const double level_per_step = track.level_step / track.step_step;
  const double doubt = track.level_level - level_per_step * track.level_step;
  for (const double node : {-1.0, 0.0, 1.0}) {
    const double offset = node * std::sqrt(3 * step_variance);
    const double step = track.step + offset;
    const double share = (node == 0 ? 4.0 : 1.0) / 6 * step * step / (track.step * track.step + step_variance);
    add(weight * share, track.level + level_per_step * offset, step, doubt, doubt);
  }
}

}  // namespace

StepFilter::StepFilter(size_t oldest, size_t newest, double resolution)
    : groups_{{0, 0, {}}, {oldest + 1, newest, {}}}, rounding_variance_(resolution * resolution / 12) {
  for (const Pace& pace : kPaces) {
    groups_[0].tracks.push_back({.pace = &pace, .log_factor = std::log(pace.prior * kPriorOfNoStep)});
    for (const Scale& step : kSteps) {
      // Where the level wanders, that is part of the noise which a step has to stand out from.
      const double variance = step.variance() * (1 + pace.level_per_run * pace.level_per_run);
      const double prior = pace.prior * (1 - kPriorOfNoStep) * step.prior / static_cast<double>(newest - oldest);
      groups_[1].tracks.push_back({.pace = &pace, .prior_step_variance = variance, .log_factor = std::log(prior)});
    }
  }
}

void StepFilter::observe(size_t position, double value) {
  split_at(position);
  for (Group& group : groups_) advance(group, position >= group.last, value);
  if (runs_++ > 0) prune();
}

// A track's weight is for one culprit, so both parts inherit it as it is.
void StepFilter::split_at(size_t position) {
  const auto group = std::ranges::lower_bound(groups_, position, {}, &Group::last);
  if (position < group->first || position == group->last) return;
  Group older = {std::exchange(group->first, position + 1), position, group->tracks};
  groups_.insert(group, std::move(older));
}

void StepFilter::advance(Group& group, bool new_side, double value) const {
  std::vector<Track> children;
  children.reserve(2 * group.tracks.size());
  const auto branch = [&](Track track, double variance) {
    if (runs_ == 0) {
      track.begin(new_side, value, variance);
    } else {
      track.update(new_side, value, variance, rounding_variance_);
    }
    track.move_to_next_run();
    children.push_back(track);
  };
  for (const Track& parent : group.tracks) {
    branch(parent, 1);
    if (is_ordinary(parent, new_side, value)) continue;
    for (const Scale& outlier : kOutliers) {
      Track track = parent;
      track.log_factor += std::log(outlier.prior);
      branch(track, outlier.variance());
    }
    if (runs_ == 0) continue;
    for (const Scale& shift : kShifts) {
      Track track = parent;
      track.log_factor += std::log(shift.prior);
      track.level_level += shift.variance();
      branch(track, 1);
    }
  }
  group.tracks = std::move(children);
}

void StepFilter::prune() {
  double greatest = -std::numeric_limits<double>::infinity();
  for (const Group& group : groups_) {
    greatest = std::max(greatest, std::ranges::max(group.tracks, {}, &Track::log_weight).log_weight);
  }
  std::vector<std::pair<double, size_t>> order;
  for (Group& group : groups_) {
    order.clear();
    for (size_t i = 0; i < group.tracks.size(); ++i) order.emplace_back(-group.tracks[i].log_weight, i);
    std::ranges::sort(order);
    const double least = greatest - kLogWeightKept - group.log_of_width();
    std::vector<Track> kept;
    kept.reserve(std::min(order.size(), kMostTracks));
    for (const auto& [rank, index] : order) {
      const Track& track = group.tracks[index];
      if (kept.size() >= (track.log_weight < least ? kFewestTracks : kMostTracks)) break;
      const auto twin = std::ranges::find_if(kept, [&](const Track& each) { return are_alike(each, track); });
      if (twin == kept.end()) {
        kept.push_back(track);
        continue;
      }
      const double gain = std::log1p(std::exp(track.log_weight - twin->log_weight));
      twin->log_factor += gain;
      twin->log_weight += gain;
    }
    group.tracks = std::move(kept);
  }
}

Posterior StepFilter::posterior() const {
  const auto log_weight_of = [&](const Group& group) { return group.tracks.front().log_weight + group.log_of_width(); };
  const Group& leader = *std::ranges::max_element(groups_.begin() + 1, groups_.end(), {}, log_weight_of);
  const BinEdges edges = bins_around(leader.tracks.front());
  const double greatest = std::max(log_weight_of(leader), log_weight_of(groups_.front()));

  Posterior result = {{}, kMostOutcomes};
  result.hypotheses.reserve(2 * groups_.size());
  double total = 0;
  for (const Group& group : groups_) {
    std::array<Hypothesis, 2> by_direction;
    by_direction.fill({group.last == 0 ? Belief::Kind::no_change : Belief::Kind::change, group.first, group.last});
    // Light tracks count, but are not worth a forecast.
    constexpr double kLeastForecast = 0.01;
    double sum = 0;
    for (const Track& track : group.tracks) {
      const double weight = std::exp(track.log_weight - group.tracks.front().log_weight) * step_prior_factor(track);
      if (weight > kLeastForecast * sum) add_to_forecasts(by_direction, edges, track, weight);
      sum += weight;
    }
    const double probability = sum * std::exp(log_weight_of(group) - greatest);
    const double forecast_sum = by_direction[0].probability + by_direction[1].probability;
    total += probability;
    for (Hypothesis& each : by_direction) {
      if (each.probability == 0) continue;
      for (double& chance : each.old_side) chance /= each.probability;
      for (double& chance : each.new_side) chance /= each.probability;
      each.probability *= probability / forecast_sum;
      result.hypotheses.push_back(each);
    }
  }
  for (Hypothesis& each : result.hypotheses) each.probability /= total;
  return result;
}

StepEstimate StepFilter::estimate(size_t culprit) const {
  const Track& track = std::ranges::lower_bound(groups_, culprit, {}, &Group::last)->tracks.front();
  const double drift = track.pace->level_per_run;
  return {track.step, std::sqrt(track.noise_variance() * (1 + drift * drift / 2))};
}

}  // namespace anyccl::release::bisect::noisy
