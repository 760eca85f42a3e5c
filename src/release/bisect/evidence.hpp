#pragma once

#include "release/bisect/record.hpp"
#include "release/bisect/search/search.hpp"

namespace anyccl::release::bisect {

// What a level's runs and gaps say, and what to test next. It follows the level as that grows, and does no I/O.
class Evidence {
 public:
  Evidence(const Settings& settings, const Level& level);

  void mark_at_hand(size_t position);
  Advice advise();
  std::vector<size_t> worth_fetching(size_t position);
  // Whether no commit between it and an end can be tested, and it has no result.
  bool is_untested_end(size_t position) const;
  // The level's own, and the commits that the test has given up on.
  const std::map<size_t, Gap>& gaps();
  // Whether the test has failed, but never in the way that --pattern seeks.
  bool pattern_never_matched() const;
  // Words about results by hand that no single change explains; empty if there are none.
  std::string contradiction();
  // Undecided, if there is still something to test.
  Answer answer();

 private:
  struct Tally {
    size_t results = 0;
    size_t spoiled_in_a_row = 0;
    bool is_sought = false;  // By its last result.
  };

  void catch_up();
  void take(const TestRun& run);
  const TestRun* first_run(Result::Outcome outcome) const;
  std::string name_of_end(bool is_old) const;
  void note_ends(Answer& answer) const;
  void explain_no_change(const Belief& belief, Answer& answer) const;

  const Settings& settings_;
  const Level& level_;
  std::unique_ptr<Search> search_;
  std::vector<Availability> commits_;
  std::map<size_t, Tally> tallies_;
  std::map<size_t, Gap> gaps_;
  std::vector<size_t> tested_;  // Sorted.
  size_t taken_ = 0;
};

}  // namespace anyccl::release::bisect
