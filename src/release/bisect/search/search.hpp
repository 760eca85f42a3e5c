// The strategies that decide which commit to test next, and when to stop. They do no I/O.
//
// Commits are positions in a range: 0 is the old end, and the last is the new end. The culprit is the first position
// that behaves like the new end.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace anyccl::release::bisect {

enum class Availability : char {
  local,     // Its build has been fetched already.
  remote,    // As far as is known, it can be fetched.
  absent,    // It has no build.
  unusable,  // Trying it cost time, and gave no result. Its neighbours may well do the same.
};

inline bool can_be_tested(Availability availability) { return availability <= Availability::remote; }

struct Observation {
  size_t position = 0;
  // A measurement, or else 1 for the outcome that is sought and 0 for the other.
  double value = 0;
  // Empty unless the run failed. Runs that failed in the same way have the same text.
  std::string failure = {};
  // The end of a failure's output, without what varies from run to run.
  std::string wording = {};
};

// A step in a measurement, at one of the positions from `first` to `last`.
struct Step {
  size_t first = 0;
  size_t last = 0;
  double confidence = 0;
  double before = 0;
  double after = 0;
  // The step divided by the difference between the ends, and about two standard errors of that. There is no share if
  // the ends are alike.
  std::optional<double> share = {};
  double margin = 0;
  std::optional<size_t> reverted_by = {};  // The index of a later step that undoes this one.
};

// What the results so far say about the change.
struct Belief {
  enum class Kind {
    change,     // The culprit is one of the positions from `first` to `last`.
    no_change,  // The outermost positions that can be tested behave alike.
    reversed,   // They differ, but the other way round.
    gradual,    // Their measurements differ, and most of the difference is spread over many commits.
    broken,     // The test now keeps failing on commits that it passed before.
  };

  Kind kind = Kind::change;
  size_t first = 0;
  size_t last = 0;
  double confidence = 0;
  // The failure rates or measurements on either side of the change. If there is no change, they are those at the ends.
  std::optional<double> before = {};
  std::optional<double> after = {};
  // The failure rates or measurements at the outermost positions that have any.
  std::optional<double> at_old_end = {};
  std::optional<double> at_new_end = {};
  std::vector<Step> steps = {};   // All that were found in a measurement, the oldest first.
  bool has_turned_flaky = false;  // A test that was taken to be repeatable has given one commit both outcomes.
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

  // Adds a result; call it in the order of the runs.
  virtual void observe(const Observation& run) = 0;
  // Withdraws a position's results. This has an effect only on plain_search().
  virtual void forget(size_t /*position*/) {}
  virtual Advice advise(std::span<const Availability> commits) = 0;
  // Returns the remote builds that are likely to be needed once `position` has been tested, the likeliest first.
  virtual std::vector<size_t> worth_fetching(std::span<const Availability> commits, size_t position) const = 0;
};

// Takes each result on trust, and lets a later result for a commit replace an earlier one. It suits a search by hand.
std::unique_ptr<SearchStrategy> plain_search();
// For a test that should always give the same result for a commit. `confidence` applies if it turns out to be flaky.
std::unique_ptr<SearchStrategy> checked_search(double confidence);
// For a flaky test, in which the outcome that is sought becomes more frequent at the culprit.
std::unique_ptr<SearchStrategy> flaky_search(double confidence);
// For a measurement that steps up or down at one commit or at several, or that drifts.
std::unique_ptr<SearchStrategy> metric_search(double confidence);

}  // namespace anyccl::release::bisect
