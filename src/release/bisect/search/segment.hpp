// The search of one segment of a range for a step in a noisy measurement.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "release/bisect/search/series.hpp"
#include "release/bisect/search/step_filter.hpp"

namespace anyccl::release::bisect::noisy {

// Both positions have been run.
struct Segment {
  bool operator==(const Segment&) const = default;

  size_t older = 0;
  size_t newer = 0;
};

// Returns several times the runs that it takes to find one step of so many standard deviations in the segment.
double patience_for(Segment segment, double deviations);

struct SegmentAdvice {
  std::optional<size_t> next = {};  // If it is empty, the segment is done, and has given `step` and `parts`.
  std::optional<Step> step = {};
  std::vector<Segment> parts = {};  // Smaller segments in which something is still unexplained.
  Belief belief = {};               // What the filter believes, which assumes that there is at most one step.
};

class SegmentSearch {
 public:
  SegmentSearch(Segment segment, Segment whole, double confidence)
      : segment_(segment), whole_(whole), confidence_(confidence) {}

  bool is_whole() const { return segment_ == whole_; }
  // Filters all runs anew, which is needed at the start and whenever their scale changes.
  void refilter(const Measurements& scaled, double resolution);
  void observe(Measurement scaled);
  SegmentAdvice advise(const Series& series, std::span<const Availability> commits);

 private:
  struct Scene;

  std::optional<SegmentAdvice> screen(const Scene& scene) const;
  std::optional<SegmentAdvice> divide(const Scene& scene, const ShapeOdds& odds) const;
  SegmentAdvice check_step(const Scene& scene, const Belief& belief);
  SegmentAdvice check_remainder(const Scene& scene, Segment sides, double step) const;
  SegmentAdvice check_lasting(const Scene& scene, Segment after, double step);
  static SegmentAdvice check_flat(const Scene& scene, Segment flat);

  Segment segment_;
  Segment whole_;
  double confidence_;
  std::optional<StepFilter> filter_;
  size_t runs_ = 0;                   // Those made since this search began.
  std::optional<Segment> confirmed_;  // The two sides of the step that pairs of runs have shown.
  size_t runs_at_confirmation_ = 0;   // Those of the whole search.
  std::optional<size_t> probe_;       // The position that is run to see whether the step has lasted.
};

}  // namespace anyccl::release::bisect::noisy
