#pragma once

#include <set>

#include "release/bisect/record.hpp"
#include "release/bisect/search/search.hpp"

namespace anyccl::release::bisect {

// Turns the runs and gaps of a level into the next commit to test, and finally into an answer. It picks up whatever has
// been added to the level since the last call, and does no I/O.
class Evidence {
 public:
  Evidence(const BisectSettings& settings, const Level& level);

  void mark_local(size_t position);
  Advice advise();
  std::vector<size_t> worth_fetching(size_t position);
  // Returns whether the position lies outside the span of the positions that have a result.
  bool is_untested_end(size_t position) const;
  // Returns the level's own gaps, and the commits that were skipped because the test gave no result.
  const std::map<size_t, Gap>& gaps();
  // Returns whether the test has failed, but never with output that --pattern matches.
  bool pattern_never_matched() const;
  // Describes results that no single change can explain, as a search by hand may have. Empty if there are none.
  std::string contradiction();
  // The verdict is `undecided` while there is still something to test.
  Answer answer();

 private:
  struct Tally {
    size_t results = 0;
    size_t spoiled_in_a_row = 0;
    bool is_sought = false;  // Whether its last result was the outcome that is sought.
  };

  void catch_up();
  bool has_reached_limits(const Advice& advice) const;
  void lift_limits();
  void take(const TestRun& run);
  const TestRun* first_run(TestResult::Outcome outcome) const;
  std::string name_of_end(bool is_old) const;
  void note_ends(Answer& answer) const;
  void note_merge_base(Answer& answer) const;
  void explain_no_change(const Belief& belief, Answer& answer) const;

  const BisectSettings& settings_;
  const Level& level_;
  std::unique_ptr<SearchStrategy> search_;
  std::vector<Availability> commits_;
  std::set<size_t> held_back_;  // The positions that --path keeps from being tested.
  std::map<size_t, Tally> tallies_;
  std::map<size_t, Gap> gaps_;
  std::vector<size_t> tested_;  // Sorted.
  size_t taken_ = 0;
};

}  // namespace anyccl::release::bisect
