#include "release/bisect/evidence.hpp"

#include "release/bisect/outcome_names.hpp"

namespace anyccl::release::bisect {
namespace {

using base::concat;

void add_span(std::vector<size_t>& positions, size_t first, size_t last) {
  for (size_t position = first; position <= last; ++position) positions.push_back(position);
}

}  // namespace

Evidence::Evidence(const BisectSettings& settings, const Level& level)
    : settings_(settings),
      level_(level),
      search_(!settings.test.metric.empty() ? metric_search(settings.limits.confidence)
              : settings.test.is_flaky      ? flaky_search(settings.limits.confidence)
                                            : plain_search()),
      commits_(level.range.commits.size(), Availability::remote) {
  for (const auto& [position, build] : level.builds) mark_local(position);
}

void Evidence::mark_local(size_t position) {
  if (commits_[position] == Availability::remote) commits_[position] = Availability::local;
}

void Evidence::take(const TestRun& run) {
  using enum TestResult::Outcome;
  const auto& [position, result] = run;
  Tally& tally = tallies_[position];
  if (result.outcome == skipped || result.outcome == spoiled) {
    // With a noisy test, a spoiled run is mostly bad luck, so the commit is tried again. It gets more tries if it has
    // given a result before.
    const size_t most_spoiled = !settings_.test.is_noisy() ? 1 : tally.results == 0 ? 3 : 10;
    if (result.outcome == spoiled && ++tally.spoiled_in_a_row < most_spoiled) return;
    gaps_[position] = {Gap::Kind::skipped, result.log.empty() ? "by hand" : "the test " + result.detail};
    commits_[position] = Availability::unusable;
    // In a search by hand, skipping a commit withdraws its earlier result.
    if (!settings_.test.is_noisy() && std::exchange(tally.results, 0) != 0) {
      std::erase(tested_, position);
      search_->forget(position);
    }
    return;
  }
  if (tally.results++ == 0) tested_.insert(std::ranges::lower_bound(tested_, position), position);
  tally.spoiled_in_a_row = 0;
  // In a search by hand, a commit may get a result after it was skipped.
  if (gaps_.erase(position) != 0) commits_[position] = Availability::remote;
  tally.is_sought = (result.outcome == failed) != settings_.range.finds_fix;
  search_->observe(position, result.outcome == measured ? result.value : static_cast<double>(tally.is_sought));
}

void Evidence::catch_up() {
  while (taken_ < level_.runs.size()) take(level_.runs[taken_++]);
  for (const auto& [position, gap] : level_.gaps) {
    gaps_[position] = gap;
    commits_[position] = gap.kind == Gap::Kind::no_build ? Availability::absent : Availability::unusable;
  }
}

Advice Evidence::advise() {
  catch_up();
  return search_->advise(commits_);
}

std::vector<size_t> Evidence::worth_fetching(size_t position) {
  catch_up();
  return search_->worth_fetching(commits_, position);
}

const std::map<size_t, Gap>& Evidence::gaps() {
  catch_up();
  return gaps_;
}

bool Evidence::is_untested_end(size_t position) const {
  return tested_.empty() || position < tested_.front() || position > tested_.back();
}

const TestRun* Evidence::first_run(TestResult::Outcome outcome) const {
  const auto found = std::ranges::find(level_.runs, outcome, [](const TestRun& run) { return run.result.outcome; });
  return found != level_.runs.end() ? &*found : nullptr;
}

bool Evidence::pattern_never_matched() const {
  return !settings_.test.pattern.empty() && first_run(TestResult::Outcome::failed) == nullptr &&
         first_run(TestResult::Outcome::spoiled) != nullptr;
}

std::string Evidence::contradiction() {
  if (settings_.test.is_noisy()) return "";
  catch_up();
  Names turns_back;
  size_t turns = 0;
  const auto word = [&](size_t position) {
    return concat(git::short_id(level_.range.commits[position].id),
                  tallies_[position].is_sought != settings_.range.finds_fix ? " failed" : " passed");
  };
  for (size_t i = 1; i < tested_.size(); ++i) {
    const bool was_sought = tallies_[tested_[i - 1]].is_sought;
    if (was_sought == tallies_[tested_[i]].is_sought) continue;
    ++turns;
    if (was_sought) turns_back.push_back(concat(word(tested_[i - 1]), ", but the newer ", word(tested_[i])));
  }
  if (turns < 2) return "";
  return concat("The results contradict each other: ", base::join(turns_back, "; "),
                ". One is wrong, or the test is flaky, or there was more than one change.");
}

std::string Evidence::name_of_end(bool is_old) const { return is_old != settings_.range.finds_fix ? "good" : "bad"; }

void Evidence::note_ends(Answer& answer) const {
  const auto id = [&](size_t position) { return git::short_id(level_.range.commits[position].id); };
  for (const bool is_old : {true, false}) {
    const size_t end = is_old ? 0 : commits_.size() - 1;
    const size_t used = is_old ? tested_.front() : tested_.back();
    const size_t other_end = commits_.size() - 1 - end;
    if (used == end || used == other_end || !gaps_.contains(end)) continue;
    answer.notes.push_back(concat("The ", name_of_end(is_old), " end, ", id(end), ", was not tested (",
                                  describe(gaps_.at(end)), "). Its nearest neighbour that could be, ", id(used),
                                  ", stood in for it."));
  }
}

void Evidence::explain_no_change(const Belief& belief, Answer& answer) const {
  // If a neighbour was tested in place of an end, the change may lie between the two. A plain test tells at which end.
  const bool is_plain = !settings_.test.is_noisy();
  const bool all_are_after = belief.before == 1;
  if (!is_plain || all_are_after) add_span(answer.candidates, 1, tested_.front());
  if (!is_plain || !all_are_after) add_span(answer.candidates, tested_.back() + 1, commits_.size() - 1);
  answer.verdict = answer.candidates.empty() ? Answer::Verdict::no_change : Answer::Verdict::range;

  const TestRun* failure = first_run(TestResult::Outcome::failed);
  const bool all_fail = is_plain ? all_are_after != settings_.range.finds_fix
                                 : failure != nullptr && first_run(TestResult::Outcome::passed) == nullptr;
  const char* ends = answer.candidates.empty() ? "Both ends" : "The outermost commits that could be tested";
  answer.notes.push_back(concat(ends,
                                !is_plain  ? " behave alike."
                                : all_fail ? " fail."
                                           : " pass.",
                                answer.candidates.empty() ? "" : " If there is a change, it lies beyond them."));
  // The level above has shown that the merge differs from its first parent, yet no commit of the branch does.
  if (level_.range.inside.starts_with(Descent().describe()) && answer.candidates.empty() &&
      (!is_plain || !all_are_after)) {
    answer.notes.push_back(concat("Neither side of the merge does it alone: only their combination ",
                                  !settings_.test.metric.empty() ? "differs."
                                  : settings_.range.finds_fix    ? "passes."
                                                                 : "fails."));
    return;
  }
  if (all_fail && failure != nullptr && !failure->result.log.empty()) {
    answer.notes.push_back(concat("Either the fault is older, or the test cannot work here. It ",
                                  failure->result.detail, "; see ", failure->result.log));
  }
  if (pattern_never_matched()) return;
  if (!level_.range.base.empty() && settings_.builds.rebuild.empty()) {
    answer.notes.emplace_back(
        all_fail ? "The fault may be built into the base. Take a good build as the base, or rebuild with --rebuild CMD."
                 : "The prebuilt parts do not reproduce the fault over this base. It may be compiled into what lies "
                   "downstream: rebuild that with --rebuild CMD.");
  } else if (is_plain && !all_fail) {
    answer.notes.emplace_back("If the test fails only now and then, give --flaky.");
  }
}

Answer Evidence::answer() {
  const auto [next, belief] = advise();
  Answer answer{.confidence = belief.confidence, .notes = level_.range.notes};
  if (settings_.test.is_noisy()) {
    const auto as_shown = [&](std::optional<double> value) {
      return value && settings_.test.is_flaky && settings_.range.finds_fix ? 1 - *value : value;
    };
    answer.before = as_shown(belief.before);
    answer.after = as_shown(belief.after);
  }
  if (!tested_.empty()) note_ends(answer);
  const bool is_too_little = tested_.size() < (settings_.test.is_noisy() ? 2 : 1);
  if (belief.kind == Belief::Kind::change && !is_too_little) {
    add_span(answer.candidates, belief.first, belief.last);
    answer.has_seen_change = !next;
    if (!next) answer.verdict = belief.first == belief.last ? Answer::Verdict::culprit : Answer::Verdict::range;
  } else if (next || is_too_little) {
    add_span(answer.candidates, 1, commits_.size() - 1);
    answer.confidence = 0;
    if (!next) answer.notes.emplace_back("Too few commits could be tested.");
    if (!is_too_little && belief.kind == Belief::Kind::no_change)
      answer.notes.push_back(
          fmt::format("So far it is likeliest that nothing changed ({:.0f}%).", 100 * belief.confidence));
  } else if (belief.kind == Belief::Kind::reversed) {
    answer.confidence = 0;
    answer.notes.push_back(concat(
        "The good end fails", settings_.test.is_flaky ? " more often than the bad one" : " and the bad end passes",
        settings_.range.finds_fix ? "; leave out --find-fix." : "; to find the fix, give --find-fix."));
  } else {
    explain_no_change(belief, answer);
  }
  if (const std::string words = contradiction(); !words.empty()) answer.notes.push_back(words);
  if (pattern_never_matched()) {
    answer.notes.push_back(concat("--pattern '", settings_.test.pattern,
                                  "' never matched the output of a failure; see ",
                                  first_run(TestResult::Outcome::spoiled)->result.log));
  }
  return answer;
}

}  // namespace anyccl::release::bisect
