// The strategies that decide which commit to test next, and when to stop. They do no I/O.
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
  local,     // Its build has been fetched already.
  remote,    // As far as is known, it can be fetched.
  absent,    // It has no build.
  unusable,  // Trying it cost time, and gave no result. Its neighbours may well do the same.
};

inline bool can_be_tested(Availability availability) { return availability <= Availability::remote; }

// What the results so far say about the change.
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
  // The failure rates or measurements on either side of the change. If there is no change, they are those at the ends.
  std::optional<double> before = {};
  std::optional<double> after = {};
};

struct Advice {
  // The position to test next. It is empty once `belief` is certain enough, or if no position can be tested. A final
  // change then covers several positions only if none but the last of them can be tested.
  std::optional<size_t> next;
  Belief belief;
};

// In each call, `commits` has an entry for every position. Any entry may change between calls, even those of the ends.
class SearchStrategy {
 public:
  virtual ~SearchStrategy() = default;

  // Adds a result; call it in the order of the runs. `value` is a measurement, or else 1 for the outcome that is sought
  // and 0 for the other.
  virtual void observe(size_t position, double value) = 0;
  // Withdraws a position's result. This only has an effect in a search that keeps one result for each position.
  virtual void forget(size_t /*position*/) {}
  virtual Advice advise(std::span<const Availability> commits) const = 0;
  // Returns the remote builds that are likely to be needed once `position` has been tested, the likeliest first.
  virtual std::vector<size_t> worth_fetching(std::span<const Availability> commits, size_t position) const = 0;
};

// For a test that always gives the same result for a commit.
std::unique_ptr<SearchStrategy> plain_search();
// For a flaky test, in which the outcome that is sought becomes more frequent at the culprit.
std::unique_ptr<SearchStrategy> flaky_search(double confidence);
// For a measurement that steps up or down at the culprit.
std::unique_ptr<SearchStrategy> metric_search(double confidence);

}  // namespace anyccl::release::bisect
