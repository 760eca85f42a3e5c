// All that is known of a search.
#pragma once

#include "release/bisect/settings/programs.hpp"
#include "release/bisect/trial.hpp"

namespace anyccl::release::bisect {

struct TestRun {
  size_t position = 0;
  Result result;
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
  // Failure rates or measurements, on either side of the change, or at the ends.
  std::optional<double> before = {};
  std::optional<double> after = {};
  Names notes = {};
};

// The search of one range.
struct Level {
  Range range;
  std::vector<TestRun> runs = {};
  std::map<size_t, Gap> gaps = {};
  std::map<size_t, UsedBuild> builds = {};
  std::optional<size_t> offered = {};  // To the user, in a search by hand.
  std::optional<Answer> answer = {};
};

struct Record {
  size_t runs() const {
    size_t total = 0;
    for (const Level& level : levels) total += level.runs.size();
    return total;
  }

  std::string identity;
  Settings settings;
  std::vector<Level> levels;  // Each lies inside the culprit of the one before it.
  bool is_finished = false;   // Going on could tell no more.
  bool is_fresh = false;      // It trusts nothing that an earlier search has built.
  Programs programs = {};     // As the search began, without those that its commands write.
};

}  // namespace anyccl::release::bisect
