// The posterior for a measurement that steps at the culprit, on a machine that may drift.
#pragma once

#include "release/bisect/search/posterior.hpp"
#include "release/bisect/search/track.hpp"

namespace anyccl::release::bisect::noisy {

struct StepEstimate {
  double step = 0;
  double noise = 0;  // Of one run, with the drift from one run to the next.
};

// Keeps the likeliest tracks for each span between two tested positions, and for no change. A run takes the same time
// however many came before it.
class StepFilter {
 public:
  // All runs must be at positions from `oldest` to `newest`. The values were rounded to `resolution`, which may be 0
  // only if the first two differ.
  StepFilter(size_t oldest, size_t newest, double resolution);

  void observe(size_t position, double value);

  // These need two runs.
  Posterior posterior() const;
  StepEstimate estimate(size_t culprit) const;

 private:
  struct Group {
    size_t first = 0;
    size_t last = 0;            // 0 for no change.
    std::vector<Track> tracks;  // The likeliest first.

    double log_of_width() const { return std::log(static_cast<double>(last - first + 1)); }
  };

  void split_at(size_t position);
  void advance(Group& group, bool new_side, double value) const;
  void prune();

  std::vector<Group> groups_;
  double rounding_variance_;
  size_t runs_ = 0;
};

}  // namespace anyccl::release::bisect::noisy
