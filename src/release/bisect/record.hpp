// The state of a search, as it is replayed from the journal.
#pragma once

#include "release/bisect/search/search.hpp"
#include "release/bisect/settings/programs.hpp"
#include "release/bisect/test_runner.hpp"

namespace anyccl::release::bisect {

struct TestRun {
  size_t position = 0;
  TestResult result;
};

struct UsedBuild {
  std::string location;
  std::string run = {};
  std::string run_url = {};
  bool was_fetched = false;
};

struct Answer {
  enum class Verdict { culprit, range, no_change, undecided };

  Verdict verdict = Verdict::undecided;
  std::vector<size_t> candidates = {};
  double confidence = 0;
  bool has_seen_change = false;
  // The failure rates or measurements on either side of the change. If there is no change, they are those at the ends.
  std::optional<double> before = {};
  std::optional<double> after = {};
  Names notes = {};
  // The rest is for a search by a metric.
  std::optional<double> at_old_end = {};
  std::optional<double> at_new_end = {};
  std::vector<Step> steps = {};
  bool is_drift = false;
};

// The search of one range.
struct Level {
  Range range;
  std::vector<TestRun> runs = {};
  std::map<size_t, Gap> gaps = {};
  std::map<size_t, UsedBuild> builds = {};
  std::optional<size_t> offered = {};  // The commit that the user was asked to test, in a search by hand.
  std::optional<Answer> answer = {};
};

struct SearchRecord {
  size_t runs() const {
    size_t total = 0;
    for (const Level& level : levels) total += level.runs.size();
    return total;
  }

  std::string identity;
  BisectSettings settings;
  std::vector<Level> levels;  // Each lies inside the culprit of the one before it.
  bool is_finished = false;   // More runs could not improve the answer.
  bool is_fresh = false;      // The search reuses nothing that an earlier one has built.
  Programs programs = {};     // The programs as they were when the search began, except those that its commands write.
};

}  // namespace anyccl::release::bisect
