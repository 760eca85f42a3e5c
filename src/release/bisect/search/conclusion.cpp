#include <algorithm>
#include <numeric>

#include "release/bisect/search/posterior.hpp"

namespace anyccl::release::bisect::noisy {
namespace {

// Decides from a posterior whether a search under noise may stop, and what it then reports.
//
// The doubt that the user allows is 1 - confidence. That holds only on average over the prior, so a search stops only
// at this fraction of it, which keeps the promise for changes that the prior considers rare too.
constexpr double kDoubtOfCulprit = 0.65;
// Whether anything has changed is decided again after every run, and each decision may be wrong, so these fractions are
// smaller. Claiming a difference where there is none is the worse mistake.
constexpr double kDoubtOfNoChange = 0.2;
constexpr double kDoubtOfDifference = 0.1;
// The span that an unfinished search reports holds this share of the probability that there is a change.
constexpr double kShareOfOpenSpan = 0.9;

using Span = std::pair<size_t, size_t>;

// Gives the probability that the culprit lies in a span, from cumulative sums.
class CulpritOdds {
 public:
  CulpritOdds(const Posterior& posterior, size_t positions) : below_(positions + 1) {
    for (const Hypothesis& each : posterior.hypotheses) {
      if (each.kind != Belief::Kind::change) continue;
      const double share = each.probability / static_cast<double>(each.last - each.first + 1);
      for (size_t position = each.first; position <= each.last; ++position) below_[position + 1] += share;
    }
    std::partial_sum(below_.begin(), below_.end(), below_.begin());
  }

  double in_span(Span span) const { return below_[span.second + 1] - below_[span.first]; }

 private:
  std::vector<double> below_;
};

// Returns the spans that no further run can divide, because only the last position of each can be tested.
std::vector<Span> indivisible_spans(const Posterior& posterior, std::span<const Availability> commits) {
  const size_t last = posterior.hypotheses.back().last;
  size_t first = std::ranges::find(posterior.hypotheses, Belief::Kind::change, &Hypothesis::kind)->first;
  std::vector<Span> spans;
  spans.reserve(last - first + 1);
  for (size_t position = first; position <= last; ++position) {
    if (position != last && !can_be_tested(commits[position])) continue;
    spans.emplace_back(first, position);
    first = position + 1;
  }
  return spans;
}

// Returns the narrowest union of neighbouring `parts` that has at least the probability `wanted`. If none has, it
// returns the union of all.
Span narrowest_span(std::span<const Span> parts, const CulpritOdds& odds, double wanted) {
  Span best = {parts.front().first, parts.back().second};
  const auto rank = [&](Span span) { return std::pair(span.second - span.first, -odds.in_span(span)); };
  for (size_t from = 0, to = 0; to < parts.size(); ++to) {
    while (from < to && odds.in_span({parts[from + 1].first, parts[to].second}) >= wanted) ++from;
    const Span span = {parts[from].first, parts[to].second};
    if (odds.in_span(span) >= wanted && rank(span) < rank(best)) best = span;
  }
  return best;
}

// Narrows a span that cannot be tested any further. Earlier results from inside it may still rule out a part of it.
Span narrowed_by_results(Span gap, const Posterior& posterior, const CulpritOdds& odds, double wanted) {
  std::vector<Span> parts;
  for (const Hypothesis& each : posterior.hypotheses) {
    const Span part = {std::max(each.first, gap.first), std::min(each.last, gap.second)};
    if (part.first <= part.second && (parts.empty() || parts.back() != part)) parts.push_back(part);
  }
  return narrowest_span(parts, odds, wanted);
}

Belief likeliest_kind(const Posterior& posterior) {
  std::array<Belief, 3> kinds = {{{Belief::Kind::change}, {Belief::Kind::no_change}, {Belief::Kind::reversed}}};
  for (const Hypothesis& each : posterior.hypotheses) {
    double& confidence = std::ranges::find(kinds, each.kind, &Belief::kind)->confidence;
    confidence = std::min(confidence + each.probability, 1.0);
  }
  return std::ranges::max(kinds, {}, &Belief::confidence);
}

}  // namespace

Conclusion conclude(const Posterior& posterior, std::span<const Availability> commits, double confidence) {
  const double doubt = 1 - confidence;
  const Belief likeliest = likeliest_kind(posterior);
  const double doubt_of_kind = likeliest.kind == Belief::Kind::no_change ? kDoubtOfNoChange : kDoubtOfDifference;
  const bool kind_is_certain = likeliest.confidence >= 1 - doubt_of_kind * doubt;
  if (likeliest.kind != Belief::Kind::change) return {likeliest, kind_is_certain};

  const CulpritOdds odds(posterior, commits.size());
  const std::vector<Span> spans = indivisible_spans(posterior, commits);
  const Span best = std::ranges::max(spans, {}, [&](Span span) { return odds.in_span(span); });
  const double wanted = 1 - kDoubtOfCulprit * doubt;
  const bool is_final = kind_is_certain && odds.in_span(best) >= wanted;
  const Span span = is_final ? narrowed_by_results(best, posterior, odds, wanted)
                             : narrowest_span(spans, odds, kShareOfOpenSpan * likeliest.confidence);
  return {{Belief::Kind::change, span.first, span.second, std::min(odds.in_span(span), 1.0)}, is_final};
}

}  // namespace anyccl::release::bisect::noisy
