// A range of released versions, in place of commits.
#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/text.hpp"
#include "release/bisect/range/range.hpp"
#include "release/support/error.hpp"
#include "release/support/regex.hpp"

namespace anyccl::release::bisect {
namespace {

// Returns the leading numbers of a version such as v2.27.3rc1, or none for a name. What follows them is ignored,
// because projects disagree on whether a suffix comes before or after the release.
std::vector<uint64_t> numbers_of(const std::string& version) {
  static const Regex release(R"(^\D*(\d+(?:\.\d+)+|\d+$))");
  std::vector<uint64_t> numbers;
  for (const std::string& dotted : release.groups_in(version)) {
    for (const std::string& digits : base::split(dotted, '.'))
      numbers.push_back(base::parse_number<uint64_t>(digits).value_or(0));
  }
  while (numbers.size() > 1 && numbers.back() == 0) numbers.pop_back();
  return numbers;
}

std::string disorder_in(const std::vector<Commit>& versions) {
  const auto found = std::ranges::adjacent_find(versions, [](const Commit& older, const Commit& newer) {
    const std::vector<uint64_t> numbers = numbers_of(newer.id);
    return !numbers.empty() && numbers < numbers_of(older.id);
  });
  if (found == versions.end()) return "";
  return base::concat("versions seem to be out of order: ", found->id, " is listed before ", std::next(found)->id,
                      ", but the oldest must come first");
}

}  // namespace

Range range_of_versions(const RangeSettings& settings, Reporter& reporter) {
  Range range;
  const Names& versions = settings.versions;
  for (const std::string& version : versions) {
    if (!Regex(R"(^\w[\w.+-]*$)").is_found_in(version))
      throw_error("the version '", version, "' may have only letters, digits and . _ + - in it");
    if (std::ranges::count(versions, version) > 1) throw_error("the version ", version, " is listed twice");
  }
  const auto place_of = [&](const std::string& end, size_t otherwise) {
    if (!end.empty() && !has(versions, end)) throw_error(end, " is not among the versions");
    return end.empty() ? otherwise : static_cast<size_t>(std::ranges::find(versions, end) - versions.begin());
  };
  const size_t last = versions.size() - 1;
  const size_t good = place_of(settings.good, settings.finds_fix ? last : 0);
  const size_t bad = place_of(settings.bad, settings.finds_fix ? 0 : last);
  if (good == bad) throw_error("a search needs at least two versions");
  if (good > bad && !settings.finds_fix)
    throw_error("the bad version comes before the good one; list the oldest first, or give --find-fix");
  for (size_t i = std::min(good, bad); i <= std::max(good, bad); ++i) range.commits.push_back({versions[i]});
  if (const std::string words = disorder_in(range.commits); !words.empty()) {
    reporter.warn("the " + words);
    range.notes.push_back("The " + words + ".");
  }
  return range;
}

}  // namespace anyccl::release::bisect
