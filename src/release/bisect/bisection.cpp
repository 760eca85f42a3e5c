#include "release/bisect/bisection.hpp"

#include "release/bisect/outcome_names.hpp"

namespace anyccl::release::bisect {

using base::concat;

Bisection::Bisection(BisectSettings settings, Journal& journal, std::function<void(std::string_view)> echo,
                     Reporter& reporter)
    : settings_(std::move(settings)),
      journal_(journal),
      context_{journal.logs(), std::move(echo), journal.lock()},
      reporter_(reporter) {
  note_outputs();
}

void Bisection::note_outputs() {
  const SearchRecord& record = journal_.record();
  for (const auto& [path, hash] : Programs(record.programs)) {
    std::error_code gone;
    const std::filesystem::file_time_type now = std::filesystem::last_write_time(path, gone);
    const auto known = written_.try_emplace(path, now).first;
    // A script that changes after the first run is being edited by the user, and is not an output.
    if (std::exchange(known->second, now) != now && (record.runs() == 0 || is_binary(path))) journal_.add_output(path);
  }
}

// Returns the range inside the culprit, if the search is to go on there. An error here only adds a note, because the
// answer so far is still valid.
std::optional<Range> Bisection::inner_range(Answer& answer) try {
  const Range& range = journal_.record().levels.back().range;
  const size_t culprit = answer.candidates[0];
  const std::vector<Descent> descents = descents_from(range, culprit, reporter_);
  if (descents.empty()) return std::nullopt;
  if (descents.size() > 1) {
    Names paths;
    for (const Descent& descent : descents) paths.push_back(descent.submodule);
    answer.notes.push_back(paths[0].empty()
                               ? "It merges several branches; search each with --good and --bad."
                               : concat("It moves the submodules ", base::join(paths, ", "),
                                        "; search each with --submodule PATH --bad ", range.commits[culprit].id, "."));
    return std::nullopt;
  }
  if (!settings_.limits.descends) {
    answer.notes.push_back(concat("With --descend, the same command goes on into ", descents[0].describe(), "."));
    return std::nullopt;
  }
  Range inner = descend(range, culprit, descents[0], reporter_);
  // A submodule's CI builds only its own part, so the build before the culprit serves as the base.
  if (!descents[0].submodule.empty() && inner.base.empty()) inner.base = search_->as_base(culprit - 1);
  return inner;
} catch (const std::runtime_error& error) {
  if (settings_.limits.descends) answer.notes.push_back(concat("The search cannot descend into it: ", error.what()));
  return std::nullopt;
}

bool Bisection::conclude() {
  Answer answer = search_->answer();
  const bool is_finished = !search_->was_cut_short();
  const std::optional<Range> inner = answer.verdict == Answer::Verdict::culprit ? inner_range(answer) : std::nullopt;
  search_.reset();
  journal_.answer(answer);
  if (inner) {
    reporter_.note(concat("descending into ", inner->inside, ", which has ", inner->commits.size() - 1, " commits"));
    journal_.descend(*inner);
  } else if (is_finished) {
    journal_.finish();
  }
  return inner.has_value();
}

std::optional<Candidate> Bisection::next() {
  do {
    try {
      if (!search_) search_.emplace(settings_, journal_, context_, reporter_);
    } catch (const ReleaseError& error) {
      if (journal_.record().levels.size() == 1) throw;
      journal_.answer({.notes = {concat("It cannot be searched: ", error.what())}});
      journal_.finish();
      return std::nullopt;
    }
    std::optional<Candidate> candidate = search_->next();
    note_outputs();
    if (candidate) return candidate;
  } while (conclude());
  return std::nullopt;
}

void Bisection::run(bool prefetches) {
  const TestRunner runner(settings_.test);
  const SearchRecord& record = journal_.record();
  const auto has_worked = [](const TestRun& run) { return run.result.outcome < TestResult::Outcome::skipped; };
  while (const std::optional<Candidate> candidate = next()) {
    const Commit& commit = record.levels.back().range.commits[candidate->position];
    const std::string id = git::short_id(commit.id);
    const size_t number = record.runs() + 1;
    // A download would disturb what is being timed.
    if (prefetches && settings_.test.metric.empty()) search_->prefetch_after(candidate->position);
    if (!settings_.test.is_noisy()) reporter_.note(concat("run ", number, ": testing ", id, " ", commit.subject));
    const TestResult result = runner.run(candidate->installation, context_, fmt::format("{:03}-{}", number, id),
                                         std::ranges::none_of(record.levels[0].runs, has_worked));
    note_outputs();
    const auto has_warned = [](const TestRun& run) { return !run.result.warning.empty(); };
    if (!result.warning.empty() && std::ranges::none_of(record.levels.back().runs, has_warned))
      reporter_.warn(result.warning);
    journal_.add_run({candidate->position, result});
    reporter_.note(fmt::format("run {}: {} {} in {:.1f} s", number, id, describe(result), result.seconds));
  }
}

}  // namespace anyccl::release::bisect
