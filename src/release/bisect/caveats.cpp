#include "release/bisect/caveats.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/text.hpp"
#include "release/support/regex.hpp"

namespace anyccl::release::bisect {
namespace {

using base::concat;

// The steps count as the whole explanation if they leave less than this share of the difference between the ends.
constexpr double kShareLeftOver = 0.1;

std::string id_at(const Level& level, size_t position) { return git::short_id(level.range.commits[position].id); }

std::string ids_at(const Level& level, const std::set<size_t>& positions) {
  constexpr size_t kMostNamed = 5;
  if (positions.size() > kMostNamed) {
    return concat(positions.size(), " commits from ", id_at(level, *positions.begin()), " to ",
                  id_at(level, *positions.rbegin()));
  }
  Names ids;
  for (const size_t position : positions) ids.push_back(id_at(level, position));
  return base::join(ids, ", ");
}

std::multimap<size_t, const TestResult*> runs_that(const Level& level, TestResult::Outcome outcome) {
  std::multimap<size_t, const TestResult*> runs;
  for (const auto& [position, result] : level.runs) {
    if (result.outcome == outcome) runs.emplace(position, &result);
  }
  return runs;
}

// Quotes the last line in which each of two outputs differs from the other.
std::string contrast(const Level& level, size_t position, const TestResult& own, size_t end, const TestResult& at_end) {
  Names first = base::split(own.last_lines, '\n');
  Names second = base::split(at_end.last_lines, '\n');
  while (!first.empty() && !second.empty() && wording_of(first.back()) == wording_of(second.back())) {
    first.pop_back();
    second.pop_back();
  }
  const auto quote = [](const Names& lines) {
    return lines.empty() ? std::string("nothing") : concat("'", lines.back(), "'");
  };
  return concat("near the end of its output, ", id_at(level, position), " has ", quote(first), " where ",
                id_at(level, end), " has ", quote(second), ".");
}

// The search hardly looks where the measurements on both sides agree, so a revert can hide there.
Names note_on_untested_span(const Level& level, size_t culprit) {
  std::set<size_t> measured = {culprit};
  for (const auto& [position, result] : runs_that(level, TestResult::Outcome::measured)) {
    if (position > culprit) measured.insert(position);
  }
  size_t previous = culprit;
  size_t first = 0;
  size_t longest = 0;
  for (const size_t position : measured) {
    if (position > previous + 1 + longest) {
      first = previous + 1;
      longest = position - first;
    }
    previous = position;
  }
  if (longest == 0) return {};
  const std::string span = longest == 1
                               ? "not " + id_at(level, first)
                               : concat("none from ", id_at(level, first), " to ", id_at(level, first + longest - 1));
  return {concat("Not all later commits were measured, and ", span,
                 ". If the step was reverted and came back, a later commit is to blame.")};
}

std::string describe_step(const Level& level, const std::vector<Step>& steps, const Step& step) {
  const auto place = [&](const Step& each) {
    return each.first == each.last ? id_at(level, each.last)
                                   : concat("one of ", id_at(level, each.first), " to ", id_at(level, each.last));
  };
  const std::string& subject = level.range.commits[step.last].subject;
  return concat(fmt::format("A step from {:.4g} to {:.4g} is at {}", step.before, step.after, place(step)),
                step.first == step.last && !subject.empty() ? " (" + subject + ")" : "",
                step.share ? fmt::format(": {:.0f}% of the difference between the ends.", 100 * *step.share) : ".",
                step.reverted_by ? concat(" It was reverted by ", place(steps[*step.reverted_by]), ".") : "");
}

}  // namespace

std::string wording_of(std::string output) {
  static const Regex varying(R"(\S*(?:\d|/|tmp)\S*|\b[a-f]{7,}\b|\s+)");
  varying.replace_in(output, "");
  return output;
}

std::string note_on_contradictions(const Level& level) {
  const auto passes = runs_that(level, TestResult::Outcome::passed);
  std::set<size_t> both;
  for (const auto& [position, result] : runs_that(level, TestResult::Outcome::failed)) {
    if (passes.contains(position)) both.insert(position);
  }
  return concat("The results contradict each other: ", ids_at(level, both), " both passed and failed.");
}

Names notes_on_failures(const BisectSettings& settings, const Level& level, const Answer& answer) {
  const auto failures = runs_that(level, TestResult::Outcome::failed);
  const auto passes = runs_that(level, TestResult::Outcome::passed);
  if (settings.test.is_by_hand() || failures.empty()) return {};
  const bool finds_fix = settings.range.finds_fix;
  Names notes;
  if (answer.verdict == Answer::Verdict::culprit && !settings.test.is_noisy() && !answer.before) {
    for (const size_t position : {answer.candidates[0] - 1, answer.candidates[0]}) {
      if (failures.count(position) + passes.count(position) < 2)
        notes.push_back(concat("The result of ", id_at(level, position), " could not be confirmed by a second run."));
    }
  }
  // The user has said by the pattern which failures are alike.
  if (!settings.test.pattern.empty()) return notes;

  const size_t end = finds_fix ? failures.begin()->first : failures.rbegin()->first;
  std::set<std::string> usual;
  std::set<std::string> usual_wordings;
  for (const auto& [position, result] : failures) {
    if (position != end) continue;
    usual.insert(result->detail);
    usual_wordings.insert(wording_of(result->last_lines));
  }
  const TestResult& at_end = *failures.find(end)->second;
  std::map<std::string, std::set<size_t>> others;
  for (const auto& [position, result] : failures) {
    if (!usual.contains(result->detail)) others[result->detail].insert(position);
  }
  for (const auto& [detail, positions] : others) {
    notes.push_back(concat("The test failed in another way on ", ids_at(level, positions), ": it ", detail,
                           ", while on ", id_at(level, end), " it ", at_end.detail, "."));
  }
  bool is_in_doubt = !others.empty() && answer.verdict != Answer::Verdict::culprit;
  if (answer.has_seen_change) {
    const size_t beside = finds_fix ? answer.candidates.front() - 1 : answer.candidates.back();
    std::map<size_t, const TestResult*> reworded;
    for (const auto& [position, result] : failures) {
      if (usual.contains(result->detail)) reworded[position] = result;
    }
    for (const auto& [position, result] : failures) {
      if (usual_wordings.contains(wording_of(result->last_lines))) reworded.erase(position);
    }
    if (reworded.contains(beside)) {
      notes.push_back("These may be two different faults: " + contrast(level, beside, *reworded[beside], end, at_end));
      is_in_doubt = true;
    }
    std::set<size_t> set_aside;
    for (const auto& [position, result] : reworded) {
      if (!passes.contains(position) && (finds_fix ? position > beside : position < beside)) set_aside.insert(position);
    }
    if (!set_aside.empty() && !answer.before) {
      const size_t example = *set_aside.begin();
      notes.push_back(concat("The test also failed on ", ids_at(level, set_aside), ", probably for another reason: ",
                             contrast(level, example, *reworded[example], end, at_end)));
    }
  }
  if (is_in_doubt) notes.emplace_back("--pattern REGEX says which failures count; with --pattern '^', all do.");
  return notes;
}

Names notes_on_metric(const Level& level, const Answer& answer) {
  Names notes;
  const auto warned = std::ranges::find_if(level.runs, [](const TestRun& run) { return !run.result.warning.empty(); });
  if (warned != level.runs.end()) notes.push_back(concat(warned->result.warning, "; see ", warned->result.log));

  double explained = 0;
  double margin = 0;
  for (const Step& step : answer.steps) {
    if (answer.steps.size() > 1 || !answer.has_seen_change) notes.push_back(describe_step(level, answer.steps, step));
    explained += step.share.value_or(0);
    margin = std::hypot(margin, step.margin);
  }
  if (answer.is_drift) {
    notes.emplace_back("Most of the difference is a gradual drift, or lies in steps that are too small to locate.");
  } else if (answer.has_seen_change && !answer.steps.empty() && margin <= 1 &&
             std::abs(1 - explained) > std::max(kShareLeftOver, margin)) {
    notes.push_back(fmt::format(
        "{} for {:.0f}% of the difference between the ends. The rest is a drift, or lies in steps that were not found.",
        answer.steps.size() > 1 ? "These steps account" : "This step accounts", 100 * explained));
  }
  if (answer.has_seen_change && !answer.steps.empty())
    add_new(notes, note_on_untested_span(level, answer.candidates.back()));
  return notes;
}

}  // namespace anyccl::release::bisect
