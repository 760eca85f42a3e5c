#include <algorithm>
#include <bit>
#include <map>

#include "release/bisect/search/search.hpp"

namespace anyccl::release::bisect {
namespace {

using Commits = std::span<const Availability>;

std::vector<size_t> testable_from(Commits commits, size_t first, size_t end) {
  std::vector<size_t> positions;
  for (size_t i = first; i < end; ++i) {
    if (can_be_tested(commits[i])) positions.push_back(i);
  }
  return positions;
}

// Returns the longest stretch of testable positions between unusable ones. Whatever broke one commit has often broken
// its neighbours, so the search stays away from those.
std::vector<size_t> longest_stretch(Commits commits, const std::vector<size_t>& open) {
  std::vector<size_t> longest;
  std::vector<size_t> stretch;
  for (size_t i = open.front(); i <= open.back() + 1; ++i) {
    if (i > open.back() || commits[i] == Availability::unusable) {
      if (stretch.size() > longest.size()) longest = stretch;
      stretch.clear();
    } else if (can_be_tested(commits[i])) {
      stretch.push_back(i);
    }
  }
  return longest;
}

// Returns the middle position, or a local build near it if choosing that cannot cost an extra run.
size_t split(Commits commits, const std::vector<size_t>& open) {
  const size_t most_on_a_side = std::bit_ceil(open.size() + 1) / 2 - 1;
  const size_t middle = (open.size() - 1) / 2;
  for (size_t distance = 0; distance <= most_on_a_side; ++distance) {
    for (const size_t i : {middle - distance, middle + distance}) {
      if (i <= most_on_a_side && open.size() - 1 - i <= most_on_a_side && commits[open[i]] == Availability::local)
        return open[i];
    }
  }
  return open[middle];
}

// Ordinary bisection. It tests both ends first, and then halves the span between the last result of the old kind and
// the first of the new.
class PlainSearch : public SearchStrategy {
 public:
  void observe(const Observation& run) override { is_after_[run.position] = run.value != 0; }
  void forget(size_t position) override { is_after_.erase(position); }

  Advice advise(Commits commits) override {
    std::optional<size_t> before;
    for (const auto& [position, is_after] : is_after_) {
      if (!is_after) before = position;
      if (!is_after || !before) continue;
      const std::vector<size_t> open = testable_from(commits, *before + 1, position);
      return {open.empty() ? std::nullopt : std::optional(split(commits, longest_stretch(commits, open))),
              {Belief::Kind::change, *before + 1, position, 1, 0.0, 1.0}};
    }
    const std::vector<size_t> all = testable_from(commits, 0, commits.size());
    const Belief anywhere{Belief::Kind::change, 1, commits.size() - 1, 0};
    if (!all.empty() && !before && (is_after_.empty() || all.front() < is_after_.begin()->first))
      return {all.front(), anywhere};
    if (is_after_.empty()) return {std::nullopt, {Belief::Kind::no_change}};
    if (!all.empty() && all.back() > is_after_.rbegin()->first) return {all.back(), anywhere};
    const bool oldest = is_after_.begin()->second;
    const bool newest = is_after_.rbegin()->second;
    return {std::nullopt,
            {oldest == newest ? Belief::Kind::no_change : Belief::Kind::reversed, 0, 0, 1, oldest ? 1.0 : 0.0,
             newest ? 1.0 : 0.0}};
  }

  std::vector<size_t> worth_fetching(Commits commits, size_t position) const override {
    std::vector<size_t> wanted;
    for (const double value : {0.0, 1.0}) {
      PlainSearch later = *this;
      later.observe({position, value});
      const std::optional<size_t> next = later.advise(commits).next;
      if (next && commits[*next] == Availability::remote && std::ranges::count(wanted, *next) == 0)
        wanted.push_back(*next);
    }
    return wanted;
  }

 private:
  std::map<size_t, bool> is_after_;
};

}  // namespace

std::unique_ptr<SearchStrategy> plain_search() { return std::make_unique<PlainSearch>(); }

}  // namespace anyccl::release::bisect
