// Bisection for a test that should be repeatable, which checks that it is before naming a culprit.
//
// A failure counts only if it is of a kind that the failing end has shown. If commits that fail in another way lie
// between the last result of the old kind and the first of the new, both edges of that stretch are searched for, and
// the answer is the whole stretch unless a usual result turns up beyond it. Its edges and the failing end are run again
// first, since any of them may have failed by accident.
//
// At the end, both sides of the change are run again. The passing side comes first, so that its pass lies between two
// failures of the other side, which no single outage of the machine can bring about.
//
// Output varies for many reasons, so a failure with other words than the failing end's still counts. But if the culprit
// has such words in both its runs, the far edge of that stretch is searched for. A pass there sets the stretch aside.
//
// If a commit gives both outcomes, the results contradict each other. The passing end then serves as a control. If it
// keeps failing too, the machine has broken and the search stops. Otherwise all runs go to the search for a flaky test.
#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "release/bisect/search/search.hpp"

namespace anyccl::release::bisect {
namespace {

using Commits = std::span<const Availability>;

// The machine counts as broken after this many failures in a row on commits that had passed.
constexpr size_t kFailuresOfBrokenMachine = 3;

// The runs of one commit.
struct Results {
  size_t runs = 0;
  size_t passes = 0;
  std::multiset<std::string> failures;
  std::set<std::string> wordings;
  double value = 0;  // That of its passes, if it has any.
};

std::optional<size_t> halfway(Commits commits, size_t older, size_t newer) {
  const std::unique_ptr<SearchStrategy> search = plain_search();
  search->observe({older, 0});
  search->observe({newer, 1});
  return search->advise(commits).next;
}

class CheckedSearch : public SearchStrategy {
 public:
  explicit CheckedSearch(double confidence) : confidence_(confidence) {}

  void observe(const Observation& run) override { runs_.push_back(run); }

  Advice advise(Commits commits) override {
    const std::map<size_t, Results> results = by_position();
    if (contradict(results)) return advise_after_contradiction(results, commits);
    const std::unique_ptr<SearchStrategy> plain = plain_search();
    for (const auto& [position, each] : results) plain->observe({position, each.value});
    const bool ends_are_as_said =
        results.size() > 1 && results.begin()->second.value == 0 && results.rbegin()->second.value != 0;
    if (!ends_are_as_said) {
      Advice advice = plain->advise(commits);
      if (advice.next || results.size() < 2) return advice;
      // The end that should pass may have failed by accident, if it did so in another way than the other end.
      const auto& [position, each] = end_of(results, false);
      const bool is_odd = each.runs == 1 && each.passes == 0 && end_of(results, true).second.passes == 0 &&
                          usual_failures(each, results) == 0;
      if (is_odd && can_be_tested(commits[position])) advice.next = position;
      return advice;
    }

    // Leave out the commits that fail in another way, and find the change among the rest.
    const std::unique_ptr<SearchStrategy> usual = plain_search();
    std::set<size_t> unusual;
    const size_t last_pass = last_pass_before_failing_end(results);
    for (const auto& [position, each] : results) {
      const bool is_set_aside = position < last_pass && has_other_words(each, results);
      if (each.passes == 0 && (usual_failures(each, results) == 0 || is_set_aside)) {
        unusual.insert(position);
      } else {
        usual->observe({position, each.value});
      }
    }
    Advice advice = usual->advise(commits);
    const size_t older = advice.belief.first - 1;
    const size_t newer = advice.belief.last;
    std::erase_if(unusual, [&](size_t position) { return position < older || position > newer; });
    std::vector<size_t> to_repeat = {older, newer};
    if (results.at(older).passes == 0) std::ranges::reverse(to_repeat);
    if (!unusual.empty()) {
      advice.next = halfway(commits, *unusual.rbegin(), newer);
      if (!advice.next) advice.next = halfway(commits, older, *unusual.begin());
      to_repeat.insert(to_repeat.begin(), {end_of(results, true).first, *unusual.rbegin(), *unusual.begin()});
    }
    for (const size_t position : to_repeat) {
      const Results& each = results.at(position);
      const size_t alike = each.passes > 0 ? each.passes : each.runs;
      if (!advice.next && alike < 2 && can_be_tested(commits[position])) advice.next = position;
    }
    if (!advice.next && unusual.empty()) advice.next = look_beyond(to_repeat.back(), results, commits);
    return advice;
  }

  std::vector<size_t> worth_fetching(Commits commits, size_t position) const override {
    const std::map<size_t, Results> results = by_position();
    if (results.contains(position)) return {};
    const std::unique_ptr<SearchStrategy> search = contradict(results) ? flaky_search(confidence_) : plain_search();
    for (const Observation& run : runs_) search->observe(run);
    return search->worth_fetching(commits, position);
  }

 private:
  std::map<size_t, Results> by_position() const {
    std::map<size_t, Results> results;
    for (const Observation& run : runs_) {
      Results& each = results[run.position];
      ++each.runs;
      if (run.failure.empty() || each.passes == 0) each.value = run.value;
      if (run.failure.empty()) {
        ++each.passes;
      } else {
        each.failures.insert(run.failure);
        each.wordings.insert(run.wording);
      }
    }
    return results;
  }

  // Returns the result of the end that is meant to fail, or of the one that is meant to pass.
  const std::pair<const size_t, Results>& end_of(const std::map<size_t, Results>& results, bool failing) const {
    const bool seeks_failure = runs_.front().failure.empty() == (runs_.front().value == 0);
    return seeks_failure == failing ? *results.rbegin() : *results.begin();
  }

  size_t usual_failures(const Results& each, const std::map<size_t, Results>& results) const {
    const std::multiset<std::string>& usual = end_of(results, true).second.failures;
    return static_cast<size_t>(
        std::ranges::count_if(each.failures, [&](const std::string& failure) { return usual.contains(failure); }));
  }

  bool has_other_words(const Results& each, const std::map<size_t, Results>& results) const {
    const std::set<std::string>& usual = end_of(results, true).second.wordings;
    return std::ranges::none_of(each.wordings, [&](const std::string& wording) { return usual.contains(wording); });
  }

  // Returns 0 in a search for a fix, which takes the pass nearest to the failing end in any case.
  static size_t last_pass_before_failing_end(const std::map<size_t, Results>& results) {
    size_t last = 0;
    for (const auto& [position, each] : results) {
      if (each.passes > 0 && each.value == 0) last = position;
    }
    return last;
  }

  // Halves the span between the failures with other words, from `start` on, and the first with the usual ones.
  std::optional<size_t> look_beyond(size_t start, const std::map<size_t, Results>& results, Commits commits) const {
    if (results.at(start).wordings.size() != 1) return std::nullopt;
    const bool goes_up = start < end_of(results, true).first;
    auto edge = results.find(start);
    while (has_other_words(edge->second, results)) {
      const auto next = goes_up ? std::next(edge) : std::prev(edge);
      if (!has_other_words(next->second, results))
        return halfway(commits, std::min(edge->first, next->first), std::max(edge->first, next->first));
      edge = next;
    }
    return std::nullopt;
  }

  // One failure of another kind, such as a kill for lack of memory, does not contradict a pass.
  bool contradict(const std::map<size_t, Results>& results) const {
    return std::ranges::any_of(results, [&](const auto& entry) {
      const Results& each = entry.second;
      return each.passes > 0 && (each.failures.size() > 1 || usual_failures(each, results) > 0);
    });
  }

  Advice advise_after_contradiction(const std::map<size_t, Results>& results, Commits commits) const {
    const std::unique_ptr<SearchStrategy> flaky = flaky_search(confidence_);
    for (const Observation& run : runs_) flaky->observe(run);
    Advice advice = flaky->advise(commits);
    advice.belief.has_turned_flaky = true;

    // A test that has been seen to pass after failing on the same commit is flaky, whatever else happens.
    std::set<size_t> have_failed;
    size_t failures_after_pass = 0;
    for (const Observation& run : runs_) {
      if (run.failure.empty()) {
        if (have_failed.contains(run.position) || failures_after_pass > 0) return advice;
      } else {
        have_failed.insert(run.position);
        failures_after_pass += results.at(run.position).passes > 0 ? 1U : 0U;
      }
    }
    const size_t control = end_of(results, false).first;
    if (failures_after_pass >= kFailuresOfBrokenMachine) return {std::nullopt, {.kind = Belief::Kind::broken}};
    if (can_be_tested(commits[control])) advice.next = control;
    return advice;
  }

  double confidence_;
  std::vector<Observation> runs_;
};

}  // namespace

std::unique_ptr<SearchStrategy> checked_search(double confidence) {
  return std::make_unique<CheckedSearch>(confidence);
}

}  // namespace anyccl::release::bisect
