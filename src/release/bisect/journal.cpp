#include "release/bisect/journal.hpp"

#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "base/files.hpp"
#include "release/bisect/outcome_names.hpp"
#include "release/files/file_lock.hpp"
#include "release/files/folders.hpp"
#include "release/support/dates.hpp"
#include "release/support/percent.hpp"
#include "release/support/secrets.hpp"

namespace anyccl::release::bisect {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr int kJournalVersion = 2;
constexpr const char* kJournalFile = "journal.jsonl";

// Strings are percent-encoded, because JSON holds only UTF-8 and a path or a subject may hold any bytes.
std::string to_ascii(const std::string& text) {
  return percent_encode(without_secrets(text), R"( !"#$&'()*+,/:;<=>?@[\]^`{|})");
}

void change_texts(json& value, std::string (*change)(const std::string&)) {
  if (value.is_string()) value = change(value.get_ref<const std::string&>());
  if (!value.is_structured()) return;
  for (json& inner : value) change_texts(inner, change);
}

template <class Group>
void save_fields(const Group& group, json& object) {
  Group::fields(group, [&](const char* name, const auto& value) { object[name] = value; });
}

template <class Group>
void load_fields(Group& group, const json& object) {
  Group::fields(group, [&](const char* name, auto& value) {
    if (object.contains(name)) object[name].get_to(value);
  });
}

json range_event(const Range& range) {
  json commits = json::array();
  for (const auto& [id, parents, committed, author, subject] : range.commits)
    commits.push_back(
        {{"id", id}, {"parents", parents}, {"committed", committed}, {"author", author}, {"subject", subject}});
  return {{"event", "range"},
          {"repository", range.repository},
          {"github", range.github},
          {"workflow", range.workflow},
          {"base", range.base},
          {"inside", range.inside},
          {"notes", range.notes},
          {"commits", commits},
          {"starts_aside", range.starts_aside},
          {"on_paths", range.on_paths}};
}

Range range_in(const json& event) {
  Range range{{},
              event.at("repository"),
              event.at("github"),
              event.at("workflow"),
              event.at("base"),
              event.at("inside"),
              event.at("notes"),
              event.value("starts_aside", false),
              event.value("on_paths", std::set<size_t>())};
  for (const json& each : event.at("commits"))
    range.commits.push_back(
        {each.at("id"), each.at("parents"), each.at("committed"), each.at("author"), each.at("subject")});
  if (range.commits.size() < (range.starts_aside ? 3U : 2U)) throw_error("its range has no two ends");
  return range;
}

template <class Kind>
Kind kind_in(const json& value, const Names& keys) {
  const auto found = std::ranges::find(keys, value.get<std::string>());
  if (found == keys.end()) throw_error(value.dump(), " is none of ", base::join(keys, ", "));
  return static_cast<Kind>(found - keys.begin());
}

json number_or_null(std::optional<double> number) { return number ? json(*number) : json(); }

std::optional<double> number_at(const json& object, const char* key) {
  return object.value(key, json()).is_null() ? std::nullopt : std::optional(object[key].get<double>());
}

json steps_event(const std::vector<Step>& steps) {
  json list = json::array();
  for (const Step& step : steps) {
    list.push_back({{"first", step.first},
                    {"last", step.last},
                    {"confidence", step.confidence},
                    {"before", step.before},
                    {"after", step.after},
                    {"share", number_or_null(step.share)},
                    {"margin", step.margin},
                    {"reverted_by", step.reverted_by ? json(*step.reverted_by) : json()}});
  }
  return list;
}

std::vector<Step> steps_in(const json& list, size_t positions) {
  std::vector<Step> steps;
  for (const json& each : list) {
    Step step = {each.at("first"), each.at("last"),          each.at("confidence"), each.at("before"),
                 each.at("after"), number_at(each, "share"), each.at("margin")};
    if (!each.at("reverted_by").is_null()) step.reverted_by = each["reverted_by"].get<size_t>();
    if (step.first == 0 || step.first > step.last || step.last >= positions || step.reverted_by >= list.size())
      throw_error("a step lies outside the range");
    steps.push_back(step);
  }
  return steps;
}

void apply_to_level(Level& level, const std::string& name, const json& event) {
  const auto checked = [&](size_t position) {
    if (position >= level.range.commits.size()) throw_error("position ", position, " lies outside the range");
    return position;
  };
  if (name == "answer") {
    level.answer = {kind_in<Answer::Verdict>(event.at("verdict"), kVerdictKeys),
                    event.at("candidates"),
                    event.at("confidence"),
                    event.at("has_seen_change"),
                    number_at(event, "before"),
                    number_at(event, "after"),
                    event.at("notes"),
                    number_at(event, "at_old_end"),
                    number_at(event, "at_new_end"),
                    steps_in(event.value("steps", json::array()), level.range.commits.size()),
                    event.value("drift", false)};
    std::ranges::for_each(level.answer->candidates, checked);
    return;
  }
  const size_t position = checked(event.at("position"));
  if (name == "run") {
    level.runs.push_back(
        {position,
         {kind_in<TestResult::Outcome>(event.at("outcome"), kOutcomeKeys), event.at("value"), event.at("detail"),
          event.at("seconds"), event.at("log"), event.value("last_line", ""), event.value("warning", "")}});
    level.offered.reset();
  } else if (name == "gap") {
    level.gaps[position] = {kind_in<Gap::Kind>(event.at("kind"), kGapKeys), event.at("reason")};
  } else if (name == "build") {
    level.builds[position] = {event.at("location"), event.at("run"), event.at("run_url"), event.at("fetched")};
  } else if (name == "offer") {
    level.offered = position;
  } else {
    throw_error("there is no event '", name, "'");
  }
}

void apply_event(SearchRecord& record, const json& event) {
  const std::string name = event.at("event");
  if (name == "begin") {
    if (event.at("version") > kJournalVersion) throw_error("a newer anyccl wrote it");
    record = {event.at("identity"), {}, {}};
    record.settings.folder = event.at("folder");
    const json& settings = event.at("settings");
    load_fields(record.settings.range, settings);
    load_fields(record.settings.builds, settings);
    load_fields(record.settings.test, settings);
    load_fields(record.settings.limits, settings);
    record.is_fresh = event.value("fresh", false);
    for (const json& each : event.value("programs", json::array()))
      record.programs[each.at("path").get<std::string>()] = each.at("sha256").get<std::string>();
  } else if (name == "range") {
    record.levels.push_back({range_in(event)});
  } else if (record.levels.empty()) {
    throw_error("an event comes before its search");
  } else if (name == "resume") {
    load_fields(record.settings.limits, event);
    Level& level = record.levels.back();
    // If nothing could be tested, the builds probably failed because of the machine, so they are tried again.
    const bool builds_again = record.is_finished || level.runs.empty();
    std::erase_if(level.gaps,
                  [&](const auto& entry) { return builds_again || entry.second.kind != Gap::Kind::not_built; });
    level.answer.reset();
    record.is_finished = false;
  } else if (name == "output") {
    record.programs.erase(event.at("path").get<std::string>());
  } else if (name == "finish") {
    record.is_finished = true;
  } else {
    apply_to_level(record.levels.back(), name, event);
  }
}

// Applies the journal's events to `record`, and returns how many searches it holds. A last line with no line end was
// cut off by a crash, and is ignored.
size_t replay(const fs::path& path, std::string_view text, SearchRecord& record) {
  size_t number = 0;
  size_t searches = 0;
  for (const std::string& line : base::split(text.substr(0, text.rfind('\n') + 1), '\n')) {
    const auto fail = [&, at = ++number](const char* why) {
      throw_error(path.string(), ":", at, ": cannot read the journal: ", why, "; --fresh starts over");
    };
    if (base::trim(line).empty()) continue;
    try {
      json event = json::parse(line);
      change_texts(event, [](const std::string& each) { return percent_decode(each); });
      apply_event(record, event);
      searches += event["event"] == "begin" ? 1U : 0U;
    } catch (const json::exception& error) {
      fail(error.what());
    } catch (const ReleaseError& error) {
      fail(error.what());
    }
  }
  return searches;
}

base::Descriptor lock_journal(const fs::path& folder) {
  make_folder(folder);
  // After a search is killed, its test holds the lock for about another second.
  for (int tries = 0; tries < 60; ++tries) {
    if (base::Descriptor file = lock_file(folder / kJournalFile, LOCK_EX | LOCK_NB)) return file;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  throw_error("another anyccl is running the search in ", folder.string());
}

}  // namespace

Journal::Journal(fs::path folder, bool is_fresh) : folder_(std::move(folder)), file_(lock_journal(folder_)) {
  const std::string text = is_fresh ? "" : base::read_file(folder_ / kJournalFile).value_or("");
  searches_ = replay(folder_ / kJournalFile, text, record_);
  if (is_fresh) remove_logs();
  if (ftruncate(file_.get(), static_cast<off_t>(text.rfind('\n') + 1)) != 0)
    base::throw_errno("cannot write the journal");
}

bool Journal::exists(const fs::path& folder) { return fs::exists(folder / kJournalFile); }

SearchRecord Journal::read(const fs::path& folder) {
  SearchRecord record;
  replay(folder / kJournalFile, base::read_file(folder / kJournalFile).value_or(""), record);
  if (record.levels.empty()) throw_error("there is no search in ", folder.string());
  return record;
}

fs::path Journal::logs() const { return folder_ / base::concat("bisect-logs-", searches_); }

void Journal::append(json event) {
  apply_event(record_, event);
  event["time"] = date_text(std::time(nullptr));
  change_texts(event, to_ascii);
  if (!base::write_all(file_.get(), event.dump() + "\n") || fdatasync(file_.get()) != 0)
    base::throw_errno("cannot write ", (folder_ / kJournalFile).string());
}

void Journal::begin(const std::string& identity, const BisectSettings& settings, const Range& range, bool is_fresh) {
  json programs = json::array();
  for (const auto& [path, hash] : programs_of(settings)) programs.push_back({{"path", path}, {"sha256", hash}});
  json all;
  save_fields(settings.range, all);
  save_fields(settings.builds, all);
  save_fields(settings.test, all);
  save_fields(settings.limits, all);
  append({{"event", "begin"},
          {"version", kJournalVersion},
          {"identity", identity},
          {"folder", settings.folder},
          {"fresh", is_fresh},
          {"programs", programs},
          {"settings", all}});
  ++searches_;
  descend(range);
}

void Journal::resume(const SearchLimits& limits) {
  json event = {{"event", "resume"}};
  save_fields(limits, event);
  append(event);
}

void Journal::add_output(const std::string& path) { append({{"event", "output"}, {"path", path}}); }

void Journal::descend(const Range& range) { append(range_event(range)); }

void Journal::add_run(const TestRun& run) {
  const auto& [outcome, value, detail, seconds, log, last_lines, warning] = run.result;
  append({{"event", "run"},
          {"position", run.position},
          {"outcome", key_of(outcome)},
          {"value", value},
          {"detail", detail},
          {"seconds", seconds},
          {"log", log},
          {"last_line", last_lines},
          {"warning", warning}});
}

void Journal::add_gap(size_t position, const Gap& gap) {
  append({{"event", "gap"}, {"position", position}, {"kind", key_of(gap.kind)}, {"reason", gap.reason}});
}

void Journal::add_build(size_t position, const UsedBuild& build) {
  append({{"event", "build"},
          {"position", position},
          {"location", build.location},
          {"run", build.run},
          {"run_url", build.run_url},
          {"fetched", build.was_fetched}});
}

void Journal::offer(size_t position) { append({{"event", "offer"}, {"position", position}}); }

void Journal::answer(const Answer& answer) {
  append({{"event", "answer"},
          {"verdict", key_of(answer.verdict)},
          {"candidates", answer.candidates},
          {"confidence", answer.confidence},
          {"has_seen_change", answer.has_seen_change},
          {"before", number_or_null(answer.before)},
          {"after", number_or_null(answer.after)},
          {"notes", answer.notes},
          {"at_old_end", number_or_null(answer.at_old_end)},
          {"at_new_end", number_or_null(answer.at_new_end)},
          {"steps", steps_event(answer.steps)},
          {"drift", answer.is_drift}});
}

void Journal::finish() { append({{"event", "finish"}}); }

void Journal::remove_logs() const {
  for (const std::string& logs : base::find_paths(folder_, "bisect-logs-*")) remove_tree(logs);
}

void Journal::erase() {
  remove_logs();
  fs::remove(script());
  fs::remove(folder_ / kJournalFile);
  std::error_code has_other_files;
  fs::remove(folder_, has_other_files);
}

}  // namespace anyccl::release::bisect
