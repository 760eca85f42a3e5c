#include "release/bisect/range_search.hpp"

#include "release/bisect/outcome_names.hpp"
#include "release/support/secrets.hpp"

namespace anyccl::release::bisect {
namespace {

using base::concat;

// Puts back the password in the base's URL, which the journal does not store.
Range with_secrets(Range range, const BisectSettings& settings) {
  if (range.base == without_secrets(settings.builds.base)) range.base = settings.builds.base;
  return range;
}

// Detects a test whose program is missing. However flaky a test is, a shell does not fail to find a program by chance.
bool never_finds_its_program(const std::vector<TestRun>& runs) {
  constexpr size_t kFewestRuns = 4;
  const auto is_elsewhere = [&](const TestRun& run) { return run.position != runs[0].position; };
  return runs.size() >= kFewestRuns && std::ranges::any_of(runs, is_elsewhere) &&
         std::ranges::all_of(runs, [](const TestRun& run) { return run.result.could_not_start(); });
}

}  // namespace

RangeSearch::RangeSearch(const BisectSettings& settings, Journal& journal, const CommandContext& context,
                         Reporter& reporter)
    : settings_(settings),
      journal_(journal),
      level_(journal.record().levels.back()),
      reporter_(reporter),
      range_(with_secrets(level_.range, settings)),
      prefetcher_(reporter),
      catalog_(settings.builds, range_, prefetcher_),
      installer_(settings.builds, range_, catalog_.scope(), context, prefetcher_),
      evidence_(settings, level_),
      needs_source_(test_needs_source(settings)) {
  catalog_.expect_builds();
  for (const std::string& problem : catalog_.missing_components()) throw_error(problem);
  if (journal.record().is_fresh && level_.builds.empty()) {
    installer_.forget_what_was_built();
    if (needs_source_) installer_.erase_checkout();
  }
  for (size_t position = 0; position < range_.commits.size(); ++position) {
    if (installer_.is_installed(range_.commits[position])) evidence_.mark_local(position);
  }
}

void RangeSearch::add_gap(size_t position, const Gap& gap) {
  prefetcher_.reset_progress();
  reporter_.note(concat(git::short_id(range_.commits[position].id), ": ", describe(gap)));
  journal_.add_gap(position, gap);
}

void RangeSearch::add_build(size_t position, bool was_fetched) {
  evidence_.mark_local(position);
  const auto known = level_.builds.find(position);
  if (known != level_.builds.end() && (known->second.was_fetched || !was_fetched)) return;
  const Build& build = catalog_.install_plan(position).own;
  journal_.add_build(position,
                     {build.location, build.run ? build.run->id : "", build.run ? build.run->url : "", was_fetched});
}

void RangeSearch::stop_prefetching(std::optional<size_t> wanted) {
  prefetcher_.stop(wanted);
  for (const auto& [position, was_fetched] : std::exchange(prefetched_, {})) add_build(position, was_fetched);
}

bool RangeSearch::must_stop() {
  constexpr int kMostFailures = 5;
  constexpr int kMostSpoiled = 4;
  const auto is_skipped_end = [&](const auto& entry) {
    return entry.second.kind == Gap::Kind::skipped && evidence_.is_untested_end(entry.first);
  };
  const bool is_spoiled_at_an_end = std::ranges::count_if(evidence_.gaps(), is_skipped_end) >= kMostSpoiled &&
                                    level_.runs.back().result.outcome == TestResult::Outcome::spoiled;
  if (std::cmp_greater_equal(journal_.record().runs(), settings_.limits.most_runs)) {
    why_stopped_ = concat("The budget of ", settings_.limits.most_runs,
                          " runs is used up; a higher --max-runs goes on from here.");
  } else if (failures_in_a_row_ >= kMostFailures) {
    why_stopped_ = concat(kMostFailures, " builds in a row could not be had. The same command goes on from here.");
  } else if (is_spoiled_at_an_end && !settings_.test.metric.empty()) {
    why_stopped_ = concat("At an end, the test ", level_.runs.back().result.detail,
                          " and measures nothing. Look for that failure first, without --metric.");
  } else if (is_spoiled_at_an_end && evidence_.pattern_never_matched()) {
    why_stopped_ = "Mend the pattern, or choose an end that fails in the way sought.";
  } else if (settings_.test.is_flaky && never_finds_its_program(level_.runs)) {
    const TestResult& last = level_.runs.back().result;
    why_stopped_ = concat("The test cannot work here. Each run ", last.detail, "; see ", last.log);
  }
  return !why_stopped_.empty();
}

std::optional<Candidate> RangeSearch::next() {
  for (Advice advice = evidence_.advise();; advice = evidence_.advise()) {
    stop_prefetching(advice.next);
    if (!advice.next || must_stop()) return std::nullopt;
    const size_t position = *advice.next;
    const Commit& commit = range_.commits[position];
    try {
      Installation installation = installer_.install(commit, catalog_.install_plan(position), needs_source_);
      add_build(position, installation.was_fetched);
      failures_in_a_row_ = 0;
      return Candidate{position, std::move(installation)};
    } catch (const BuildUnavailable& unavailable) {
      const Gap gap = unavailable.gap();
      const bool is_at_an_end = evidence_.is_untested_end(position);
      // This end does have a build, so it would be wrong to test a neighbour in its place.
      if (gap.kind == Gap::Kind::not_fetched && is_at_an_end)
        throw store::UnreachableError(concat("could not fetch the build of ", commit.id, ": ", gap.reason));
      // Commits inside the range often fail to compile, so only a failure at an end counts towards stopping.
      if (gap.kind == Gap::Kind::not_fetched || (gap.kind == Gap::Kind::not_built && is_at_an_end))
        ++failures_in_a_row_;
      add_gap(position, gap);
    }
  }
}

void RangeSearch::prefetch_after(size_t position) {
  std::vector<size_t> wanted = evidence_.worth_fetching(position);
  for (size_t i = 0; i < wanted.size();) {
    try {
      catalog_.install_plan(wanted[i++]);
    } catch (const BuildUnavailable& unavailable) {
      if (unavailable.gap().kind != Gap::Kind::no_build) return;
      add_gap(wanted[i - 1], unavailable.gap());
      wanted = evidence_.worth_fetching(position);
      i = 0;
    }
  }
  std::erase_if(wanted, [&](size_t each) { return catalog_.install_plan(each).is_built_here; });
  prefetcher_.start(wanted, [this](size_t each) {
    const bool was_fetched = installer_.fetch(catalog_.install_plan(each));
    prefetched_[each] = was_fetched;
  });
}

Answer RangeSearch::answer() {
  Answer answer = evidence_.answer();
  if (!why_stopped_.empty()) {
    answer.notes.push_back(why_stopped_);
  } else if (was_cut_short()) {
    answer.notes.emplace_back("The same command tries again what could not be fetched.");
  }
  return answer;
}

bool RangeSearch::was_cut_short() {
  const auto could_not_be_fetched = [&](size_t position) {
    return level_.gaps.contains(position) && level_.gaps.at(position).kind == Gap::Kind::not_fetched;
  };
  return !why_stopped_.empty() || std::ranges::any_of(evidence_.answer().candidates, could_not_be_fetched);
}

std::string RangeSearch::as_base(size_t position) try {
  const Build& build = catalog_.install_plan(position).own;
  if (build.parts.empty() || !are_all_artifacts(build.parts)) return "";
  return build.run && !settings_.builds.actions_artifacts.empty() ? concat(range_.github, "@", build.run->id)
                                                                  : build.location;
} catch (const BuildUnavailable&) {
  return "";
}

}  // namespace anyccl::release::bisect
