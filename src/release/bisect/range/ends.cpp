// Turns the ends that a user gives, which are revisions or dates, into commits.
#include <ctime>
#include <optional>
#include <stdexcept>

#include "base/text.hpp"
#include "release/bisect/range/range.hpp"
#include "release/support/dates.hpp"
#include "release/support/error.hpp"
#include "release/support/regex.hpp"

namespace anyccl::release::bisect {
namespace {

bool looks_like_date(const std::string& end) {
  static const Regex date(R"(^\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?(?:Z| ?[-+]\d\d:?\d\d)?)?$)");
  return date.is_found_in(end);
}

// A day without a time means its start for the older end and its end for the newer, so that the range covers it.
std::time_t moment_of(const std::string& date, bool is_newer) {
  const std::string day = date.substr(0, date.find_first_of("T "));
  const std::optional<std::time_t> midnight = parse_date(day);
  if (!midnight || !date_text(*midnight).starts_with(day)) throw_error("there is no day ", day);
  if (date == day) return *midnight + (is_newer ? kDay - 1 : 0);
  static const Regex valid(R"(^[T ](?:[01]\d|2[0-3])(?::[0-5]\d){1,2}(?:Z| ?[-+](?:0\d|1[0-4]):?[0-5]\d)?$)");
  if (!valid.is_found_in(date.substr(day.size()))) throw_error("there is no time ", date.substr(day.size() + 1));
  return parse_date(base::replace_all(date, "T", " ")).value_or(*midnight);
}

// A date is looked up among the first parents of `tip`, unless a tag or a branch has that name.
std::string resolve_end(History& history, const std::string& end, const std::string& tip, bool is_newer,
                        Reporter& reporter) {
  try {
    return history.resolve(end);
  } catch (const std::runtime_error&) {
    if (!looks_like_date(end)) throw;
  }
  const std::time_t moment = moment_of(end, is_newer);
  const std::optional<std::string> id = history.newest_until(history.resolve(tip), moment);
  if (!id) throw_error(git::short_id(tip), " has no commit as old as ", date_text(moment), history.hint_if_shallow());
  reporter.note(base::concat(end, " is ", git::short_id(*id), ", the last commit until ", date_text(moment)));
  return *id;
}

}  // namespace

RangeSettings pin_ends(RangeSettings settings, Reporter& reporter) {
  if (!settings.versions.empty()) return settings;
  const std::unique_ptr<History> history = open_history(settings.repository, reporter);
  settings.repository = history->location();
  const bool good_is_newer = settings.finds_fix && !settings.bad.empty();
  std::string& newer = good_is_newer ? settings.good : settings.bad;
  std::string& older = good_is_newer ? settings.bad : settings.good;
  const bool newer_is_date = looks_like_date(newer);
  newer = resolve_end(*history, newer.empty() ? "HEAD" : newer, "HEAD", true, reporter);
  const Names named = older.empty() ? history->describe(newer).parents : Names{older};
  if (named.empty()) throw_error(git::short_id(newer), " has no parent; give --good", history->hint_if_shallow());
  older = resolve_end(*history, named[0], newer_is_date ? "HEAD" : newer, false, reporter);
  return settings;
}

}  // namespace anyccl::release::bisect
