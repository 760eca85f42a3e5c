// Which commit to test next, and when to stop. No I/O happens here.
//
// Commits are positions in a range: 0 is the old end, and the last is the new end. The culprit is the first position
// that behaves like the new end.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace anyccl::release::bisect {

enum class Availability : char {
  at_hand,   // Fetched already.
  remote,    // As far as is known, it can be fetched.
  absent,    // It has no build.
  unusable,  // Trying it cost time, and gave no result. Its neighbours may well do the same.
};

inline bool can_be_tested(Availability availability) { return availability <= Availability::remote; }

// What the results so far say.
struct Belief {
  enum class Kind {
    change,     // The culprit is one of the positions from `first` to `last`.
    no_change,  // The outermost positions that can be tested behave alike.
    reversed,   // They differ, but the other way round.
  };

  Kind kind = Kind::change;
  size_t first = 0;
  size_t last = 0;
  double confidence = 0;
  // Failure rates, or measurements, on either side of the change; without one, at the two ends.
  std::optional<double> before = {};
  std::optional<double> after = {};
};

struct Advice {
  // Nothing once `belief` is certain enough, or if no position can be tested. The positions of a final change are then
  // more than one only if none but the last of them can be tested.
  std::optional<size_t> next;
  Belief belief;
};

// `commits` has an entry for each position. Any of them may change between calls, those of the ends too.
class Search {
 public:
  virtual ~Search() = default;

  // In the order of the runs. `value` is a measurement; or else 1 for the outcome sought, and 0 for the other.
  virtual void observe(size_t position, double value) = 0;
  // Takes back a position's result, in a search that keeps only one for each.
  virtual void forget(size_t /*position*/) {}
  virtual Advice advise(std::span<const Availability> commits) const = 0;
  // The remote builds that are likely to be wanted once `position` has been tested, the likeliest first.
  virtual std::vector<size_t> worth_fetching(std::span<const Availability> commits, size_t position) const = 0;
};

// For a test that always gives the same result for a commit.
std::unique_ptr<Search> plain_search();
// For a test whose rate of the outcome sought rises at the culprit.
std::unique_ptr<Search> flaky_search(double confidence);
// For a measurement that steps up or down at the culprit.
std::unique_ptr<Search> metric_search(double confidence);

}  // namespace anyccl::release::bisect
