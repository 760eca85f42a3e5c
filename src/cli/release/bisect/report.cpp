#include "cli/release/bisect/report.hpp"

#include <set>

#include "cli/release/json_report.hpp"
#include "release/bisect/evidence.hpp"
#include "release/bisect/outcome_names.hpp"
#include "release/process/shell.hpp"
#include "release/support/secrets.hpp"

namespace anyccl::cli {
namespace {

namespace bisect = release::bisect;
using base::concat;
using release::git::short_id;
using Verdict = bisect::Answer::Verdict;

BisectReport::Level summarise(const bisect::BisectSettings& settings, const bisect::Level& level) {
  bisect::Evidence evidence(settings, level);
  BisectReport::Level summary{&level, level.answer ? *level.answer : evidence.answer(), {}};
  for (const auto& [position, result] : level.runs) {
    using enum bisect::TestResult::Outcome;
    BisectReport::Row& row = summary.rows[position];
    // In a search by hand, a later result replaces an earlier one.
    if (settings.test.is_by_hand() && !settings.test.is_noisy()) row = {};
    if (result.outcome == passed) ++row.passed;
    if (result.outcome == spoiled) ++row.spoiled;
    if (result.outcome == measured) row.values.push_back(result.value);
    if (result.outcome == failed || row.failed == 0) row.log = result.log;
    if (result.outcome != failed) continue;
    ++row.failed;
    row.failure = result.detail;
  }
  for (const auto& [position, gap] : evidence.gaps()) summary.rows[position].gap = gap;
  return summary;
}

// Returns the flags that name the range. With a base or --build they include the ends, which decide what is removed
// from the base and what --build is assumed to replace.
Names range_to_reproduce(const bisect::BisectSettings& settings, const bisect::Level& level, size_t position) {
  const bisect::Range& range = level.range;
  std::set<size_t> positions = {position};
  const bool needs_ends = (!range.base.empty() || !settings.builds.build.empty()) && !level.builds.empty();
  if (needs_ends) positions.insert({level.builds.begin()->first, level.builds.rbegin()->first});
  Names ids;
  for (const size_t each : positions) ids.push_back(range.commits[each].id);
  if (range.repository.empty()) return {"--versions=" + base::join(ids, ",")};
  if (!needs_ends) return {"--repo=" + range.repository};
  if (settings.range.finds_fix) std::ranges::reverse(ids);
  return {"--repo=" + range.repository, "--good=" + ids.front(), "--bad=" + ids.back()};
}

// Returns a command that runs the test once more, on the first commit that is known to show the change.
std::string command_to_reproduce(bisect::BisectSettings settings, const BisectReport::Level& level) {
  const bisect::Range& range = level.record->range;
  const size_t position = level.answer.has_seen_change ? level.answer.candidates.back() : range.commits.size() - 1;
  const std::string& id = range.commits[position].id;
  settings.builds.base = range.base;
  settings.builds.workflow = range.workflow;
  const bool has_runs =
      std::ranges::any_of(level.record->builds, [](const auto& entry) { return !entry.second.run.empty(); });
  settings.builds.github = has_runs && range.github != range.repository ? range.github : "";
  settings.test.is_flaky = false;
  settings.test.metric.clear();
  if (settings.test.command.empty()) settings.test.command = {"TEST"};
  Names words = {"anyccl", "bisect", "step", "--commit=" + id};
  for (const Names& flags :
       {range_to_reproduce(settings, *level.record, position), flags_of(settings.builds), flags_of(settings.test)})
    words.insert(words.end(), flags.begin(), flags.end());
  return release::without_secrets(release::shell_line(words));
}

// A share below 1 is never rounded up to 100%.
std::string percent(double share) { return share < 1 ? fmt::format("{:.1f}%", std::min(100 * share, 99.9)) : "100%"; }

Json json_of_row(const BisectReport::Level& level, size_t position, const BisectReport::Row& row) {
  const bisect::Commit& commit = level.record->range.commits[position];
  const auto found = level.record->builds.find(position);
  const bisect::UsedBuild build = found != level.record->builds.end() ? found->second : bisect::UsedBuild();
  return Json::object({{"commit", commit.id},
                       {"position", position},
                       {"subject", commit.subject},
                       {"passed", row.passed},
                       {"failed", row.failed},
                       {"spoiled", row.spoiled},
                       {"values", row.values},
                       {"log", text_or_null(row.log)},
                       {"location", text_or_null(build.location)},
                       {"run", text_or_null(build.run)}});
}

// Returns the step in a measurement that the answer blames, or null.
const bisect::Step* blamed_step(const bisect::Answer& answer) {
  if (!answer.has_seen_change) return nullptr;
  const auto found = std::ranges::find(answer.steps, answer.candidates.back(), &bisect::Step::last);
  return found != answer.steps.end() ? &*found : nullptr;
}

std::vector<Json> json_of_steps(const bisect::Range& range, const std::vector<bisect::Step>& steps) {
  std::vector<Json> list;
  for (const bisect::Step& step : steps) {
    Names candidates;
    for (size_t position = step.first; position <= step.last; ++position)
      candidates.push_back(range.commits[position].id);
    list.push_back(Json::object(
        {{"commit", candidates.size() == 1 ? Json(candidates[0]) : Json()},
         {"candidates", candidates},
         {"confidence", step.confidence},
         {"before", step.before},
         {"after", step.after},
         {"share", value_or_null(step.share)},
         {"reverted_by", step.reverted_by ? Json(range.commits[steps[*step.reverted_by].last].id) : Json()}}));
  }
  return list;
}

Json members_of(const BisectReport::Level& level, double confidence) {
  const bisect::Range& range = level.record->range;
  const bisect::Answer& answer = level.answer;
  Names candidates;
  for (const size_t position : answer.candidates) candidates.push_back(range.commits[position].id);
  std::vector<Json> evidence;
  std::vector<Json> gaps;
  for (const auto& [position, row] : level.rows) {
    if (row.passed + row.failed + row.spoiled + row.values.size() != 0)
      evidence.push_back(json_of_row(level, position, row));
    if (!row.gap) continue;
    gaps.push_back(Json::object(
        {{"commit", range.commits[position].id}, {"kind", key_of(row.gap->kind)}, {"reason", row.gap->reason}}));
  }
  const bisect::Commit* culprit = answer.verdict == Verdict::culprit ? &range.commits[answer.candidates[0]] : nullptr;
  const bisect::Step* step = blamed_step(answer);
  return {{"verdict", key_of(answer.verdict)},
          {"culprit", culprit != nullptr ? Json(culprit->id) : Json()},
          {"subject", culprit != nullptr ? Json(culprit->subject) : Json()},
          {"author", culprit != nullptr ? Json(culprit->author) : Json()},
          {"candidates", candidates},
          {"confidence", confidence},
          {"repository", text_or_null(range.repository)},
          {"before", value_or_null(answer.before)},
          {"after", value_or_null(answer.after)},
          {"at_old_end", value_or_null(answer.at_old_end)},
          {"at_new_end", value_or_null(answer.at_new_end)},
          {"share", step != nullptr ? value_or_null(step->share) : Json()},
          {"steps", json_of_steps(range, answer.steps)},
          {"drift", answer.is_drift},
          {"notes", answer.notes},
          {"gaps", gaps},
          {"evidence", evidence}};
}

}  // namespace

std::string BisectReport::Row::describe() const {
  Names parts;
  if (!values.empty()) {
    std::vector<double> sorted = values;
    std::ranges::sort(sorted);
    const double median = (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2;
    parts.push_back(
        fmt::format("{:.6g}{}", median, sorted.size() > 1 ? concat(", the median of ", sorted.size()) : ""));
  } else if (passed > 0 && failed > 0) {
    parts.push_back(concat("failed ", failed, " of ", passed + failed));
  } else if (const size_t runs = passed + failed; runs > 0) {
    parts.push_back(concat(passed > 0 ? "passed" : "failed", runs > 1 ? concat(" ", runs, " times") : "",
                           failure.empty() ? "" : ": " + failure));
  }
  if (gap) parts.push_back(bisect::describe(*gap));
  if (!gap && spoiled != 0) parts.push_back(concat(spoiled, " without a result"));
  return base::join(parts, "; ");
}

BisectReport::BisectReport(const bisect::SearchRecord& search) : record(search) {
  for (const bisect::Level& level : search.levels) {
    const bisect::Answer& answer = levels.emplace_back(summarise(search.settings, level)).answer;
    if (levels.size() == 1 || answer.has_seen_change) {
      confidence = answer.confidence * (levels.size() == 1 ? 1 : confidence);
      deciding_level = levels.size() - 1;
    }
    for (const auto& [position, build] : level.builds) downloads += build.was_fetched ? 1 : 0;
  }
  reproduce = command_to_reproduce(search.settings, deciding());
}

std::string BisectReport::headline(const Level& level) const {
  const bisect::Range& range = level.record->range;
  const bisect::Answer& answer = level.answer;
  const std::string sought = record.settings.range.finds_fix ? "fix" : "culprit";
  const std::string where = range.inside.empty() ? "" : " in " + range.inside;
  const std::string how_sure = answer.before && answer.confidence > 0
                                   ? ", with a confidence of " + percent(std::min(answer.confidence, 0.999))
                                   : "";
  const size_t count = answer.candidates.size();
  const char* kind = range.repository.empty() ? " versions" : " commits";
  switch (answer.verdict) {
    case Verdict::culprit:
      return concat("The ", sought, where, " is ", range.commits[answer.candidates[0]].id, how_sure);
    case Verdict::no_change:
      return concat("Nothing changed", where, how_sure);
    case Verdict::range:
      if (answer.is_drift)
        return concat("The measurement drifts", where, ": no single one of the", kind, " is to blame");
      if (answer.has_seen_change) return concat("The ", sought, where, " is one of ", count, kind, how_sure);
      return concat("No change was seen", where, ", but ", count, " of the", kind, " cannot be ruled out");
    case Verdict::undecided:
      break;
  }
  return concat("Undecided", where, count == 0 ? "" : concat(": ", count, " of the", kind, " are suspects", how_sure));
}

std::string BisectReport::change(const Level& level) const {
  const auto& [before, after] = std::tie(level.answer.before, level.answer.after);
  if (!before || !after) return "";
  const char* first = level.answer.has_seen_change ? "before" : "at the old end";
  const char* second = level.answer.has_seen_change ? "after" : "at the new";
  if (record.settings.test.metric.empty())
    return fmt::format("The test fails in about {:.0f}% of runs {}, and {:.0f}% {}.", 100 * *before, first,
                       100 * *after, second);
  return fmt::format("It measures about {:.4g} {}, and {:.4g} {}{}.", *before, first, *after, second,
                     *before > 0 ? fmt::format(" ({:+.1f}%)", 100 * (*after / *before - 1)) : "");
}

std::string BisectReport::share(const Level& level) {
  const bisect::Answer& answer = level.answer;
  const bisect::Step* step = blamed_step(answer);
  if (step == nullptr || !step->share || !answer.at_old_end || !answer.at_new_end) return "";
  return fmt::format("That is {:.0f}%{} of the difference between the ends, which measure {:.4g} and {:.4g}.",
                     100 * *step->share,
                     step->margin > 0 ? fmt::format(" (give or take {:.0f})", 100 * step->margin) : "",
                     *answer.at_old_end, *answer.at_new_end);
}

std::string BisectReport::cost() const {
  return concat(counted(record.runs(), "run"), " of the test; ", counted(downloads, "build"), " fetched.");
}

void print_text(const BisectReport& report) {
  constexpr size_t kMostUntested = 20;
  for (const BisectReport::Level& level : report.levels) {
    const std::vector<bisect::Commit>& commits = level.record->range.commits;
    const bisect::Answer& answer = level.answer;
    print_line(report.headline(level) + (answer.verdict == Verdict::culprit && answer.confidence == 1 ? "" : "."));
    if (const bisect::Commit* culprit = answer.verdict == Verdict::culprit ? &commits[answer.candidates[0]] : nullptr;
        culprit != nullptr && !culprit->subject.empty())
      print_line(concat("  ", culprit->subject, culprit->author.empty() ? "" : " (" + culprit->author + ")"));
    if (const std::string change = report.change(level); !change.empty()) print_line(change);
    if (const std::string share = BisectReport::share(level); !share.empty()) print_line(share);
    std::map<size_t, BisectReport::Row> rows = level.rows;
    std::erase_if(rows, [&](const auto& entry) {
      return entry.second.log.empty() && entry.second.gap && !level.is_candidate(entry.first);
    });
    if (answer.candidates.size() <= kMostUntested) {
      for (const size_t position : answer.candidates) rows.try_emplace(position);
    }
    if (!rows.empty()) print_line("");
    for (const auto& [position, row] : rows) {
      const bisect::Commit& commit = commits[position];
      print_line(fmt::format("{} {:>4}  {:<10}  {}{}", level.is_candidate(position) ? '>' : ' ', position,
                             short_id(commit.id), commit.subject.empty() ? "" : column(commit.subject, 40) + "  ",
                             row.describe()));
    }
    print_line("");
    for (const std::string& note : answer.notes) print_line(note);
    if (!answer.notes.empty()) print_line("");
  }
  print_line(report.cost() + " To run it again:");
  print_line("  " + report.reproduce);
}

Json json_of(const BisectReport& report, const std::string& session) {
  std::vector<Json> levels;
  levels.reserve(report.levels.size());
  for (const BisectReport::Level& level : report.levels) levels.push_back(members_of(level, level.answer.confidence));
  Json members = members_of(report.deciding(), report.confidence);
  members.update({{"runs", report.record.runs()},
                  {"downloads", report.downloads},
                  {"finished", report.record.is_finished},
                  {"reproduce", report.reproduce},
                  {"session", session},
                  {"levels", levels}});
  return members;
}

}  // namespace anyccl::cli
