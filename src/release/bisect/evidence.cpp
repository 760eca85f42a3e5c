#include "release/bisect/evidence.hpp"

#include "release/bisect/caveats.hpp"
#include "release/bisect/outcome_names.hpp"

namespace anyccl::release::bisect {
namespace {

using base::concat;

void add_span(std::vector<size_t>& positions, size_t first, size_t last) {
  for (size_t position = first; position <= last; ++position) positions.push_back(position);
}

std::unique_ptr<SearchStrategy> strategy_for(const BisectSettings& settings) {
  const double confidence = settings.limits.confidence;
  if (!settings.test.metric.empty()) return metric_search(confidence);
  if (settings.test.is_flaky) return flaky_search(confidence);
  return settings.test.is_by_hand() ? plain_search() : checked_search(confidence);
}

// The failures since the last run that passed, on commits that had passed before.
struct Streak {
  size_t failures = 0;
  double chance = 1;   // That the runs of each commit, in a random order, would end in as many failures.
  size_t control = 0;  // The position of the latest of these failures.
};

// Counts only the positions from `first` up to, but not including, `end`.
Streak streak_in(const std::vector<TestRun>& runs, size_t first, size_t end) {
  std::map<size_t, double> passes;
  std::map<size_t, double> results;
  Streak streak;
  for (const auto& [position, result] : runs) {
    if (result.outcome == TestResult::Outcome::passed) {
      ++passes[position];
      ++results[position];
      streak = {};
    } else if (result.outcome == TestResult::Outcome::failed) {
      ++results[position];
      if (!passes.contains(position) || position < first || position >= end) continue;
      streak = {streak.failures + 1, streak.chance * (1 - passes[position] / results[position]), position};
    }
  }
  return streak;
}

// The search for a flaky test ignores the order of the runs, so it takes a machine that has broken for a test that
// nearly always fails. It takes less to withhold its verdict than to stop it early.
Advice check_machine(Advice advice, const std::vector<TestRun>& runs, std::span<const Availability> commits,
                     bool finds_fix) {
  constexpr size_t kFailuresOfSuspectMachine = 3;
  constexpr size_t kFailuresOfBrokenMachine = 8;
  constexpr double kChanceToStop = 1e-5;
  constexpr double kChanceToWithhold = 0.05;
  // The failing side of a change is expected to fail, so only the other side tells about the machine.
  const bool blames = !advice.next && advice.belief.kind == Belief::Kind::change;
  const Streak streak = streak_in(runs, blames && finds_fix ? advice.belief.last : 0,
                                  blames && !finds_fix ? advice.belief.first : commits.size());
  if (streak.chance >= (advice.next ? kChanceToStop : kChanceToWithhold)) return advice;
  if (streak.failures >= kFailuresOfBrokenMachine) return {std::nullopt, {.kind = Belief::Kind::broken}};
  if (!advice.next && streak.failures >= kFailuresOfSuspectMachine && can_be_tested(commits[streak.control]))
    advice.next = streak.control;
  return advice;
}

}  // namespace

Evidence::Evidence(const BisectSettings& settings, const Level& level)
    : settings_(settings),
      level_(level),
      search_(strategy_for(settings)),
      commits_(level.range.commits.size(), Availability::remote) {
  for (size_t position = 0; position < commits_.size(); ++position) {
    if (level.range.is_within_limits(position)) continue;
    held_back_.insert(position);
    commits_[position] = Availability::absent;
  }
  for (const auto& [position, build] : level.builds) mark_local(position);
}

// Returns whether the change has been narrowed to a span that only the commits which --path holds back could divide.
bool Evidence::has_reached_limits(const Advice& advice) const {
  const Belief& belief = advice.belief;
  if (belief.kind != Belief::Kind::change || (advice.next && settings_.test.is_noisy())) return false;
  return held_back_.lower_bound(belief.first) != held_back_.lower_bound(belief.last) &&
         std::ranges::none_of(std::span(commits_).subspan(belief.first, belief.last - belief.first), can_be_tested);
}

void Evidence::lift_limits() {
  for (const size_t position : std::exchange(held_back_, {})) {
    if (!gaps_.contains(position)) commits_[position] = Availability::remote;
  }
}

void Evidence::mark_local(size_t position) {
  if (commits_[position] == Availability::remote) commits_[position] = Availability::local;
}

void Evidence::take(const TestRun& run) {
  using enum TestResult::Outcome;
  const auto& [position, result] = run;
  if (held_back_.contains(position)) lift_limits();
  Tally& tally = tallies_[position];
  if (result.outcome == skipped || result.outcome == spoiled) {
    // With a noisy test, a spoiled run is mostly bad luck, so the commit is tried again. It gets more tries if it has
    // given a result before.
    const size_t most_spoiled = !settings_.test.is_noisy() ? 1 : tally.results == 0 ? 3 : 10;
    if (result.outcome == spoiled && ++tally.spoiled_in_a_row < most_spoiled) return;
    gaps_[position] = {Gap::Kind::skipped, result.log.empty() ? "by hand" : "the test " + result.detail};
    commits_[position] = Availability::unusable;
    // In a search by hand, skipping a commit withdraws its earlier result.
    if (settings_.test.is_by_hand() && !settings_.test.is_noisy() && std::exchange(tally.results, 0) != 0) {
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
  // All failures that match --pattern are of one kind, and so are those that a user reports.
  const std::string failure = settings_.test.pattern.empty() ? "failed " + result.detail : "failed";
  search_->observe({position, result.outcome == measured ? result.value : static_cast<double>(tally.is_sought),
                    result.outcome == failed ? failure : "",
                    settings_.test.pattern.empty() ? wording_of(result.last_lines) : ""});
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
  Advice advice = search_->advise(commits_);
  if (has_reached_limits(advice)) {
    lift_limits();
    advice = search_->advise(commits_);
  }
  const bool is_flaky = settings_.test.is_flaky || advice.belief.has_turned_flaky;
  if (is_flaky && !settings_.test.is_by_hand())
    advice = check_machine(std::move(advice), level_.runs, commits_, settings_.range.finds_fix);
  // As in git, the merge base comes right after the ends, because the range holds no culprit if it fails.
  const bool awaits_merge_base = level_.range.starts_aside && !settings_.test.is_noisy() && tested_.size() == 2 &&
                                 !tallies_.contains(1) && can_be_tested(commits_[1]);
  if (awaits_merge_base && advice.next && !tallies_.contains(*advice.next)) advice.next = 1;
  return advice;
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
  if (settings_.test.is_noisy() || !settings_.test.is_by_hand()) return "";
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

// The merge base is not a child of the old end, so a difference between the two is not its doing.
void Evidence::note_merge_base(Answer& answer) const {
  if (!level_.range.starts_aside || !answer.has_seen_change || answer.candidates.front() != 1) return;
  const std::string end = git::short_id(level_.range.commits[0].id);
  const std::string merge_base = git::short_id(level_.range.commits[1].id);
  if (answer.verdict != Answer::Verdict::culprit) {
    answer.notes.push_back(concat("The merge base ", merge_base, " could not be tested, so the change may be older."));
    return;
  }
  answer.verdict = Answer::Verdict::undecided;
  answer.candidates.clear();
  answer.confidence = 0;
  answer.has_seen_change = false;
  answer.notes.push_back(concat("The merge base ", merge_base, " is ", name_of_end(false), ". This means that ",
                                settings_.range.finds_fix ? "the bug came in" : "the bug has been fixed", " between ",
                                merge_base, " and ", end, ". Give an older --", name_of_end(true), "."));
}

void Evidence::explain_no_change(const Belief& belief, Answer& answer) const {
  // If a neighbour was tested in place of an end, the change may lie between the two. A plain test tells at which end.
  const bool is_plain = !settings_.test.is_noisy() && !belief.has_turned_flaky;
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
  if (settings_.test.is_noisy() || belief.has_turned_flaky) {
    const auto as_shown = [&](std::optional<double> value) {
      return value && settings_.test.metric.empty() && settings_.range.finds_fix ? 1 - *value : value;
    };
    answer.before = as_shown(belief.before);
    answer.after = as_shown(belief.after);
  }
  if (!settings_.test.metric.empty()) {
    answer.at_old_end = belief.at_old_end;
    answer.at_new_end = belief.at_new_end;
    answer.steps = belief.steps;
    // A share says nothing if its margin is larger than the whole difference.
    for (Step& step : answer.steps) {
      if (step.margin > 1) step.share.reset();
    }
  }
  if (belief.has_turned_flaky)
    answer.notes.push_back(note_on_contradictions(level_) + " So the search went on as for a flaky test.");
  if (!tested_.empty()) note_ends(answer);
  const bool is_too_little = tested_.size() < (settings_.test.is_noisy() ? 2 : 1);
  if (belief.kind == Belief::Kind::change && !is_too_little) {
    add_span(answer.candidates, belief.first, belief.last);
    answer.has_seen_change = !next;
    if (!next) answer.verdict = belief.first == belief.last ? Answer::Verdict::culprit : Answer::Verdict::range;
  } else if (belief.kind == Belief::Kind::broken) {
    add_span(answer.candidates, 1, commits_.size() - 1);
    answer.notes.push_back(concat(note_on_contradictions(level_),
                                  " The test now keeps failing where it passed before, so the machine has probably "
                                  "broken. Mend it, and the same command starts over; see ",
                                  level_.runs.back().result.log));
  } else if (next || is_too_little) {
    add_span(answer.candidates, 1, commits_.size() - 1);
    answer.confidence = 0;
    if (!next) answer.notes.emplace_back("Too few commits could be tested.");
    if (!is_too_little && belief.kind == Belief::Kind::no_change)
      answer.notes.push_back(
          fmt::format("So far it is likeliest that nothing changed ({:.0f}%).", 100 * belief.confidence));
  } else if (belief.kind == Belief::Kind::gradual) {
    add_span(answer.candidates, 1, commits_.size() - 1);
    answer.verdict = Answer::Verdict::range;
    answer.is_drift = true;
  } else if (belief.kind == Belief::Kind::reversed) {
    answer.confidence = 0;
    answer.notes.push_back(
        concat("The good end fails", answer.before ? " more often than the bad one" : " and the bad end passes",
               settings_.range.finds_fix ? "; leave out --find-fix." : "; to find the fix, give --find-fix."));
  } else {
    explain_no_change(belief, answer);
  }
  note_merge_base(answer);
  const auto is_on_paths = [&](size_t position) { return level_.range.on_paths.contains(position); };
  if (answer.has_seen_change && !level_.range.on_paths.empty() && std::ranges::none_of(answer.candidates, is_on_paths))
    answer.notes.emplace_back("The change lies outside --path, so the search went beyond that limit.");
  if (const std::string words = contradiction(); !words.empty()) answer.notes.push_back(words);
  if (belief.kind != Belief::Kind::broken) add_new(answer.notes, notes_on_failures(settings_, level_, answer));
  add_new(answer.notes, notes_on_metric(level_, answer));
  if (pattern_never_matched()) {
    answer.notes.push_back(concat("--pattern '", settings_.test.pattern,
                                  "' never matched the output of a failure; see ",
                                  first_run(TestResult::Outcome::spoiled)->result.log));
  }
  return answer;
}

}  // namespace anyccl::release::bisect
