#include "release/bisect/session.hpp"

#include "base/files.hpp"
#include "release/bisect/evidence.hpp"
#include "release/files/digest.hpp"
#include "release/files/folders.hpp"

namespace anyccl::release::bisect {
namespace {

namespace fs = std::filesystem;

fs::path pointer_of(const fs::path& folder) {
  return bisect_folder() / "current" / sha256_of(fs::weakly_canonical(folder).string()).substr(0, 16);
}

std::string identity_of(const BisectSettings& settings) {
  Names words = {settings.folder, settings.builds.build, settings.builds.rebuild};
  for (const Names& flags : {flags_of(settings.range), flags_of(settings.builds), flags_of(settings.test)})
    words.insert(words.end(), flags.begin(), flags.end());
  return sha256_of(base::join(words, std::string(1, '\0'))).substr(0, 16);
}

Names changed_programs(const SearchRecord& record, const BisectSettings& settings) {
  Programs now = programs_of(settings);
  Names changed;
  for (const auto& [path, hash] : record.programs) {
    if (now[path] != hash) changed.push_back(path);
  }
  return changed;
}

// The runs of a machine that has broken are worthless, so no change of the limits resumes such a search.
bool ended_on_broken_machine(const SearchRecord& record) {
  if (record.levels.empty()) return false;
  const Level& level = record.levels.back();
  return level.answer && level.answer->verdict == Answer::Verdict::undecided &&
         Evidence(record.settings, level).advise().belief.kind == Belief::Kind::broken;
}

std::optional<fs::path> nearest_pointer(const fs::path& folder) {
  for (fs::path place = (fs::weakly_canonical(fs::absolute(folder)) / "").parent_path();; place = place.parent_path()) {
    if (fs::exists(pointer_of(place))) return pointer_of(place);
    if (place == place.parent_path()) return std::nullopt;
  }
}

}  // namespace

std::unique_ptr<Journal> open_session(const BisectSettings& settings, const SessionChoice& choice, Reporter& reporter) {
  const std::string identity = identity_of(settings);
  const fs::path folder = choice.folder.empty() ? bisect_folder() / "searches" / identity : fs::absolute(choice.folder);
  // Open the range first, so that a mistake in it neither leaves a new folder behind nor erases the existing journal.
  std::optional<Range> range;
  if (choice.is_fresh || !Journal::exists(folder)) range = open_range(settings, reporter);
  if (choice.is_fresh) forget_runs();
  auto journal = std::make_unique<Journal>(folder, choice.is_fresh);
  const SearchRecord& record = journal->record();
  // A finished search starts over, because what the test reads may have been fixed since, and the old results would
  // mislead.
  const bool is_over =
      (record.is_finished && record.settings.limits == settings.limits) || ended_on_broken_machine(record);
  const bool is_under_way = record.identity == identity && !record.levels.empty() && !is_over;
  const Names changed = is_under_way ? changed_programs(record, settings) : Names();
  if (!changed.empty())
    reporter.note(base::concat("starting over, because of a change to ", base::join(changed, ", ")));
  if (is_under_way && changed.empty()) {
    reporter.note(base::concat("resuming after ", record.runs(), " runs (--fresh starts over), in ", folder.string()));
    journal->resume(settings.limits);
  } else {
    journal->begin(identity, settings, range ? *range : open_range(settings, reporter), choice.is_fresh);
    reporter.note(base::concat("searching ", record.levels[0].range.commits.size() - 1,
                               settings.range.versions.empty() ? " commits" : " versions",
                               "; the journal and logs are in ", folder.string()));
  }
  for (const std::string& place : {settings.folder, settings.range.repository}) {
    if (!fs::path(place).is_absolute()) continue;
    make_folder(pointer_of(place).parent_path());
    base::replace_file(pointer_of(place), folder.string());
  }
  return journal;
}

std::optional<fs::path> find_session(const fs::path& folder, const std::optional<std::string>& sourced) {
  const std::optional<fs::path> pointer = nearest_pointer(folder);
  std::optional<std::string> started = pointer ? base::read_file(*pointer) : std::nullopt;
  if (started && !Journal::exists(*started)) started.reset();
  if (!sourced || !Journal::exists(*sourced)) return started;
  std::error_code gone;
  const bool is_superseded =
      pointer && started &&
      fs::last_write_time(*pointer, gone) > fs::last_write_time(Journal::script_in(*sourced), gone);
  return is_superseded ? *started : *sourced;
}

}  // namespace anyccl::release::bisect
