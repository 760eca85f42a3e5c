// The names of outcomes, gaps and verdicts, as journals, JSON and messages have them. Each list is in the order of its
// enumeration.
#pragma once

#include <fmt/core.h>

#include "release/bisect/record.hpp"

namespace anyccl::release::bisect {

inline const Names kOutcomeKeys = {"passed", "failed", "measured", "skipped", "spoiled"};
inline const Names kGapKeys = {"no-build", "could-not-fetch", "build-failed", "skipped"};
inline const Names kVerdictKeys = {"culprit", "range", "no-change", "undecided"};

inline const std::string& key_of(TestResult::Outcome outcome) { return kOutcomeKeys[static_cast<size_t>(outcome)]; }
inline const std::string& key_of(Gap::Kind kind) { return kGapKeys[static_cast<size_t>(kind)]; }
inline const std::string& key_of(Answer::Verdict verdict) { return kVerdictKeys[static_cast<size_t>(verdict)]; }

inline std::string describe(const Gap& gap) {
  return base::replace_all(key_of(gap.kind), "-", " ") + ": " + gap.reason;
}

inline std::string describe(const TestResult& result) {
  if (result.outcome == TestResult::Outcome::measured) return fmt::format("measured {:.6g}", result.value);
  const std::string word = result.outcome == TestResult::Outcome::spoiled ? "no result" : key_of(result.outcome);
  return result.detail.empty() ? word : word + " (" + result.detail + ")";
}

}  // namespace anyccl::release::bisect
