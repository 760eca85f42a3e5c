#include "release/input/findings.hpp"

#include <numeric>
#include <utility>

#include "release/support/error.hpp"

namespace anyccl::release {
namespace {

// Counts insertions, deletions, replacements, and swaps of neighbouring characters.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> last = row;
  for (size_t i = 1; i <= a.size(); ++i) {
    const std::vector<size_t> before_last = std::exchange(last, row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], before_last[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::string location_prefix(const FileLocation& place) {
  return place.line != 0 ? base::concat(place.file, ":", place.line, ": ") : "";
}

void throw_on_findings(const Findings& findings, Severity least) {
  const auto is_grave = [&](const Finding& finding) { return finding.severity >= least; };
  const auto first = std::ranges::find_if(findings, is_grave);
  if (first == findings.end()) return;
  const auto others = std::ranges::count_if(findings, is_grave) - 1;
  throw_error(location_prefix(first->place), first->message,
              others != 0 ? base::concat(" (and ", others, " more)") : "");
}

std::optional<std::string> closest(std::string_view typed, const Names& known) {
  const std::string lowered = base::lower_case(typed);
  std::optional<std::string> best;
  size_t least = std::clamp<size_t>(typed.size() / 4, 1, 3) + 1;
  for (const std::string& name : known) {
    if (std::max(name.size(), typed.size()) - std::min(name.size(), typed.size()) >= least) continue;
    const size_t distance = edit_distance(lowered, base::lower_case(name));
    if (distance >= least) continue;
    least = distance;
    best = name;
  }
  return best;
}

std::string suggest(std::string_view typed, const Names& known) {
  const std::optional<std::string> meant = closest(typed, known);
  return meant ? "; did you mean '" + *meant + "'?" : "";
}

}  // namespace anyccl::release
