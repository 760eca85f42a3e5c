// A segment is searched on the assumption that it holds one step, and that assumption is then checked.
//
// 1. Unless the segment is the whole range, its ends are run in turn until it is clear whether they differ by enough to
//    matter.
// 2. StepFilter keeps a posterior over the step's position, and most_informative() chooses each run.
// 3. If an even change explains the runs far better than a step, or the search takes far longer than one step would,
//    the segment is divided in two. One that holds little of the change is not divided, and its change is gradual.
// 4. Once the posterior is certain, the two sides of the step are run in turn until those pairs alone confirm it.
// 5. If a long span after the step has no results, its middle is run, in case the step was reverted and came back.
// 6. The step is compared with the segment's ends. If it leaves a remainder, the parts on either side become segments.
// 7. A commit that stands out from a part that should be flat is run again. If it still does, there was a change that
//    was reverted, and the part is divided there.
//
// Dividing a segment needlessly costs runs but does no other harm, so steps 3 and 5 to 7 act on modest evidence.
#include "release/bisect/search/segment.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace anyccl::release::bisect::noisy {
namespace {

// The smallest change that matters in a part of the range is this share of the difference between the ends, but at
// least one and at most two standard deviations of the noise. It is never less than kSmallestShare.
constexpr double kShareThatMatters = 0.35;
// A segment is divided only if its change exceeds both this share and this many standard deviations.
constexpr double kShareToDivide = 0.3;
constexpr double kDeviationsToDivide = 2.3;

// The Bayes factors at which a gradual change is preferred to a step, in the whole range and in a part of it.
constexpr double kGradualInWhole = 100;
constexpr double kGradualInPart = 30;
// A commit is blamed only if a step is preferred to a gradual change by this factor.
constexpr double kStepOverGradual = 20;
constexpr double kOddsOfSomeChange = 200;

// The pairs together must show a step by this many standard errors. The higher figure is for a step that does not
// explain the whole range, because a search through a gradual change gives chance many tries at feigning one.
constexpr double kClearContrast = 2.2;
constexpr double kClearContrastAmongOthers = 3.4;
// One pair counts for at most this many standard errors, which is not enough alone, because it may hold an outlier.
constexpr double kMostOfOnePair = 2;

// A remainder in the step's direction is suspected at this share of the step, kept between these numbers of standard
// errors. They trade the runs that one step costs against the chance of overlooking a second.
constexpr double kShareOfStepSuspected = 0.33;
constexpr double kFewestErrorsSuspected = 2;
constexpr double kMostErrorsSuspected = 2.3;
constexpr double kErrorsOfProof = 3.3;
// An end gets up to this many more runs to dispel the suspicion of a remainder.
constexpr size_t kMostRunsOnRemainder = 6;
constexpr size_t kRunsToStandOut = 3;
// A revert is suspected if a later commit lies half of the step back, and at least this many standard errors.
constexpr double kErrorsOfRevert = 1.5;
// One run says too little about the revert of a step of fewer standard deviations, so none is looked for.
constexpr double kDeviationsToProbe = 2;

// Returns by how many standard errors the pairs show a step in the direction of `step`.
double contrast_of(const Pairs& pairs, double step, double noise) {
  double sum = 0;
  for (const double difference : pairs.differences) {
    sum += std::clamp((step > 0 ? difference : -difference) / (std::numbers::sqrt2 * noise), -kMostOfOnePair,
                      kMostOfOnePair);
  }
  return pairs.differences.empty() ? 0 : sum / std::sqrt(static_cast<double>(pairs.differences.size()));
}

// The tail of a normal distribution falls with the square of the distance, and kClearContrast suits a doubt of 5%.
double clear_contrast(double confidence) {
  return kClearContrast * std::sqrt(std::max(std::log(1 - confidence) / std::log(0.05), 1.0));
}

}  // namespace

double patience_for(Segment segment, double deviations) {
  const double runs_per_halving = 3 + 60 / (deviations * deviations);
  return runs_per_halving * (std::log2(static_cast<double>(segment.newer - segment.older)) + 4);
}

// What one decision is based on.
struct SegmentSearch::Scene {
  bool can_run(Segment pair) const { return can_be_tested(commits[pair.older]) && can_be_tested(commits[pair.newer]); }
  SegmentAdvice in_turn(Segment pair) const { return {series.measured().in_turn(pair.older, pair.newer)}; }
  double change_in(Segment segment) const {
    return std::abs(series.level_at(segment.newer).value - series.level_at(segment.older).value);
  }
  double least_change() const {
    return std::max(kSmallestShare * total, std::clamp(kShareThatMatters * total, series.noise(), 2 * series.noise()));
  }

  const Series& series;
  std::span<const Availability> commits;
  double total = 0;  // The size of the difference between the ends of the whole range.
};

void SegmentSearch::refilter(const Measurements& scaled, double resolution) {
  const size_t runs = runs_;
  filter_.emplace(segment_.older, segment_.newer, resolution);
  for (const Measurement& run : scaled.runs) observe(run);
  runs_ = runs;
}

void SegmentSearch::observe(Measurement scaled) {
  ++runs_;
  if (scaled.position < segment_.older || scaled.position > segment_.newer) return filter_->skip_run();
  filter_->observe(scaled.position, scaled.value);
}

SegmentAdvice SegmentSearch::advise(const Series& series, std::span<const Availability> commits) {
  Scene scene = {series, commits};
  scene.total = scene.change_in(whole_);
  if (std::optional<SegmentAdvice> advice = screen(scene)) return *advice;

  std::vector<Availability> inside(commits.size(), Availability::absent);
  const size_t from = is_whole() ? 0 : segment_.older;
  const size_t to = is_whole() ? commits.size() - 1 : segment_.newer;
  for (size_t position = from; position <= to; ++position) inside[position] = commits[position];
  const Posterior posterior = filter_->posterior();
  const ShapeOdds odds = filter_->shape_odds();
  const auto [belief, is_final] = conclude(posterior, inside, confidence_);
  const bool is_located = belief.kind == Belief::Kind::change;
  const bool may_be_gradual =
      belief.first == belief.last && segment_.newer - segment_.older > 1 && odds.gradual_to_step * kStepOverGradual > 1;

  SegmentAdvice advice;
  if (std::optional<SegmentAdvice> divided = divide(scene, odds)) {
    advice = *divided;
  } else if (is_final && !is_located) {
    advice = check_flat(scene, segment_);
  } else if (is_final && !(may_be_gradual && scene.can_run({belief.first - 1, belief.last}))) {
    advice = check_step(scene, belief);
  } else if (!is_located && !is_whole() && scene.can_run(segment_)) {
    // The screening may have been wrong, and more pairs will tell soonest.
    advice = scene.in_turn(segment_);
  } else {
    advice.next = most_informative(posterior, inside);
  }
  advice.belief = belief;
  return advice;
}

// Returns nothing if the segment is worth searching. The two bounds overlap, so that the test comes to an end.
std::optional<SegmentAdvice> SegmentSearch::screen(const Scene& scene) const {
  if (is_whole()) return std::nullopt;
  const double least = scene.least_change();
  if (!scene.can_run(segment_))
    return scene.change_in(segment_) < least ? std::optional(SegmentAdvice()) : std::nullopt;
  const Estimate difference = scene.series.paired_difference(segment_.older, segment_.newer);
  const double size = std::abs(difference.value);
  const bool is_clear =
      size < least ? size + 2 * difference.error < 1.3 * least : size - 1.5 * difference.error > 0.6 * least;
  // Where the other runs suggest a change, a few unlucky pairs must not dismiss it.
  const Division division = scene.series.clearest_division(segment_.older, segment_.newer);
  const Estimate hint = division.far - division.near;
  const bool is_disputed = size < least && std::abs(hint.value) > std::max(3 * hint.error, least);
  if (difference.samples < (is_disputed ? 7 : 2) || !is_clear) return scene.in_turn(segment_);
  return size < least ? std::optional(check_flat(scene, segment_)) : std::nullopt;
}

// Returns nothing while one step remains a fair explanation.
std::optional<SegmentAdvice> SegmentSearch::divide(const Scene& scene, const ShapeOdds& odds) const {
  const double change = scene.change_in(segment_);
  const double noise = scene.series.noise();
  const bool is_gradual = odds.gradual_to_step > (is_whole() ? kGradualInWhole : kGradualInPart);
  const bool is_overdue = static_cast<double>(runs_) > patience_for(segment_, change / noise);
  if (!(is_gradual || is_overdue) || (is_whole() && odds.change_to_none < kOddsOfSomeChange)) return std::nullopt;
  if (!is_whole() && change < std::max(kShareToDivide * scene.total, kDeviationsToDivide * noise))
    return SegmentAdvice();

  // The runs gather where the measurement is halfway between the ends.
  std::vector<size_t> positions;
  for (const Measurement& run : scene.series.measured().runs) {
    if (run.position > segment_.older && run.position < segment_.newer && can_be_tested(scene.commits[run.position]))
      positions.push_back(run.position);
  }
  if (positions.empty()) return std::nullopt;
  std::ranges::sort(positions);
  const size_t middle = positions[positions.size() / 2];
  return SegmentAdvice{.parts = {{segment_.older, middle}, {middle, segment_.newer}}};
}

// The filter assumes that there is one step and that it has noticed every shift of the machine. So a commit is blamed
// only once it differs from its predecessor in pairs of runs made close together, the latest of them just now.
SegmentAdvice SegmentSearch::check_step(const Scene& scene, const Belief& belief) {
  const Segment sides = {belief.first - 1, belief.last};
  const Step found = {belief.first, belief.last, belief.confidence};
  if (!scene.can_run(sides)) return {.step = found};
  const auto [step, noise] = filter_->estimate(sides.newer);
  const Pairs pairs = scene.series.pairs(sides.older, sides.newer);
  if (confirmed_ != sides) {
    if (!pairs.ends_just_now || contrast_of(pairs, step, noise) < clear_contrast(confidence_))
      return scene.in_turn(sides);
    confirmed_ = sides;
    runs_at_confirmation_ = scene.series.measured().runs.size();
  }

  SegmentAdvice lasting = check_lasting(scene, {sides.newer, segment_.newer}, step);
  if (lasting.next) return lasting;
  SegmentAdvice remainder = lasting.parts.empty() ? check_remainder(scene, sides, step) : lasting;
  if (remainder.next) return remainder;
  bool has_remainder = !remainder.parts.empty();
  std::vector<Segment> parts = {{segment_.older, sides.older}, {sides.newer, segment_.newer}};
  if (!lasting.parts.empty()) parts = {parts[0], lasting.parts[0], lasting.parts[1]};
  std::erase_if(parts, [](Segment part) { return part.older == part.newer; });
  for (size_t i = 0; i < parts.size() && !has_remainder; ++i) {
    SegmentAdvice flat = check_flat(scene, parts[i]);
    if (flat.next) return flat;
    has_remainder = !flat.parts.empty();
  }
  if ((has_remainder || !is_whole()) && contrast_of(pairs, step, scene.series.noise()) < kClearContrastAmongOthers)
    return scene.in_turn(sides);
  if (!has_remainder) parts.clear();
  return {.step = found, .parts = parts};
}

// Looks for a further change between the step and each end. One in the step's direction is suspected more readily. A
// machine that has drifted since the ends were run feigns opposite changes on the two sides, so their sum must show it
// too. The runs that raised a suspicion may have done so by chance, and so only new runs of that end can settle it.
SegmentAdvice SegmentSearch::check_remainder(const Scene& scene, Segment sides, double step) const {
  struct Flank {
    Segment part;
    size_t end;
    double sign;
    Division division = {};

    // Positive in the direction of the step.
    Estimate change_to(const Estimate& far) const {
      return {sign * (far - division.near).value, (far - division.near).error};
    }
  };
  std::vector<Flank> flanks = {{{segment_.older, sides.older}, segment_.older, step > 0 ? -1.0 : 1.0},
                               {{sides.newer, segment_.newer}, segment_.newer, step > 0 ? 1.0 : -1.0}};
  std::erase_if(flanks, [](const Flank& flank) { return flank.part.older == flank.part.newer; });
  double sum = 0;
  for (Flank& flank : flanks) {
    flank.division = scene.series.clearest_division(flank.part.older + flank.part.newer - flank.end, flank.end);
    sum += flank.change_to(flank.division.far).value;
  }
  for (const Flank& flank : flanks) {
    if (!can_be_tested(scene.commits[flank.end])) continue;
    const auto [change, error, samples] = flank.change_to(flank.division.far);
    if (std::isinf(scene.series.level_at(flank.end).error)) return {flank.end};
    const double usual_bound = change > 0 ? std::clamp(kShareOfStepSuspected * std::abs(step),
                                                       kFewestErrorsSuspected * error, kMostErrorsSuspected * error)
                                          : kErrorsOfProof * error;
    const double bound = std::max(usual_bound, kSmallestShare * scene.total);
    const bool shows_in_sum = (change > 0 ? sum : -sum) > 0.3 * bound;
    if (std::abs(change) < (shows_in_sum ? bound : 3 * bound)) continue;

    const Estimate level = scene.series.level_at(flank.end, runs_at_confirmation_);
    const Estimate anew = flank.change_to(level);
    const double again = change > 0 ? anew.value : -anew.value;
    if (level.samples > 0 && again < std::max(bound / 2, kSmallestShare * scene.total)) continue;
    if (level.samples >= kMostRunsOnRemainder || (level.samples > 1 && again > kErrorsOfProof * anew.error))
      return {.parts = {flank.part}};
    return {flank.end};
  }
  return {};
}

// Runs one position far behind the step, and repeats it for as long as it measures more like those before the step.
SegmentAdvice SegmentSearch::check_lasting(const Scene& scene, Segment after, double step) {
  const Measurements& measured = scene.series.measured();
  if (!probe_ || *probe_ <= after.older || !measured.by_position.contains(*probe_)) {
    if (std::abs(step) < kDeviationsToProbe * scene.series.noise()) return {};
    probe_ = place_to_look_for_revert(measured, scene.commits, after.older, after.newer);
    return {probe_};
  }
  const std::vector<double>& runs = measured.by_position.at(*probe_);
  const double back = (step > 0 ? 1 : -1) * (scene.series.level_at(after.older).value - median_of(runs));
  const double error = scene.series.noise() / std::sqrt(static_cast<double>(runs.size()));
  if (back < std::max(std::abs(step) / 2, kErrorsOfRevert * error) || !can_be_tested(scene.commits[*probe_])) return {};
  if (runs.size() < kRunsToStandOut) return {probe_};
  return {.parts = {{after.older, *probe_}, {*probe_, after.newer}}};
}

// Looks for a position whose runs all lie beyond what the ends of `flat` measure, either on the whole or lately.
SegmentAdvice SegmentSearch::check_flat(const Scene& scene, Segment flat) {
  const auto& values = scene.series.measured().by_position;
  std::vector<double> usual;
  for (const size_t end : {flat.older, flat.newer}) {
    if (values.contains(end)) usual.insert(usual.end(), {median_of(values.at(end)), values.at(end).back()});
  }
  const auto [low, high] = std::ranges::minmax(usual);
  const double noise = scene.series.noise();
  for (auto each = values.upper_bound(flat.older); each != values.lower_bound(flat.newer); ++each) {
    const auto& [position, runs] = *each;
    const double nearest = std::max(std::ranges::min(runs) - high, low - std::ranges::max(runs));
    const double bound = std::max(3 / std::sqrt(static_cast<double>(runs.size())), 1.5) * noise;
    if (nearest < std::max(bound, kSmallestShare * scene.total) || !can_be_tested(scene.commits[position])) continue;
    if (runs.size() < kRunsToStandOut) return {position};
    return {.parts = {{flat.older, position}, {position, flat.newer}}};
  }
  return {};
}

}  // namespace anyccl::release::bisect::noisy
