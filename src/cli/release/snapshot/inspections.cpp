// The snapshot commands that only read.
#include <fmt/core.h>
#include <unistd.h>

#include "cli/release/json_report.hpp"
#include "cli/release/progress.hpp"
#include "cli/release/snapshot/arguments.hpp"
#include "release/snapshot/aliases.hpp"
#include "release/snapshot/distance.hpp"
#include "release/snapshot/patches.hpp"
#include "release/snapshot/setup.hpp"
#include "release/snapshot/transaction.hpp"
#include "release/support/dates.hpp"

namespace anyccl::cli {
namespace {

namespace snapshot = release::snapshot;

struct InspectionArguments {
  LayoutArguments place;
  std::string stage;
  std::string format;
  snapshot::AliasRequest aliases{.name = "", .target = "", .chosen = snapshot::kStable};
};

// Reads the stages, and holds the lock so that no other command changes them while this object lives.
struct Inspection {
  explicit Inspection(const InspectionArguments& given)
      : only(stage_named(given.stage)),
        layout(given.place.layout()),
        reading(layout, snapshot::Transaction::Kind::reading, progress),
        stages(read_stages(layout, only)) {}

  std::string only;
  ProgressDisplay progress;
  snapshot::Layout layout;
  snapshot::Transaction reading;
  std::vector<snapshot::SnapshotStage> stages;
};

size_t count_drift(const std::vector<snapshot::Patch>& patches) {
  return static_cast<size_t>(std::ranges::count(patches, false, &snapshot::Patch::is_accepted));
}

int verify_snapshots(const InspectionArguments& given) {
  const Inspection inspection(given);
  bool all_match = true;
  std::vector<Json> stages;
  for (const snapshot::SnapshotStage& stage : inspection.stages) {
    const std::vector<snapshot::Patch> patches = stage.patches();
    const std::string fault = stage.fault();
    const bool matches = fault.empty() && count_drift(patches) == 0;
    all_match = all_match && matches;
    if (given.place.json) {
      stages.push_back(Json::object({{"stage", stage.name},
                                     {"ok", matches},
                                     {"files", stage.files.size()},
                                     {"fault", text_or_null(fault)},
                                     {"patches", patches_json(stage)}}));
      continue;
    }
    if (!fault.empty()) print_line(stage.name + ": " + fault);
    for (const snapshot::Patch& patch : patches) print_line(patch_line(stage, patch));
    if (matches) print_line(stage.name + " is as recorded: " + counted(stage.files.size(), "file"));
  }
  if (given.place.json) print_json_report(Json::object({{"ok", all_match}, {"stages", stages}}));
  if (!all_match)
    print_note(
        "The snapshots have drifted. `anyccl snapshot diff` shows how, and `accept` records patches that are meant.");
  return all_match ? kSuccess : kFailure;
}

// Prints the diff exactly if it goes to a program, and without control characters if it goes to a terminal.
void print_diff(const std::string& diff) {
  if (isatty(STDOUT_FILENO) == 0) return print_verbatim(diff);
  for (const std::string& line : base::split(base::trim(diff), '\n')) print_line(base::replace_all(line, "\t", "    "));
}

int diff_snapshots(const InspectionArguments& given) {
  const Inspection inspection(given);
  const snapshot::SnapshotSettings settings = settings_of_stages(inspection.layout);
  bool differs = false;
  std::vector<Json> stages;
  for (const snapshot::SnapshotStage& stage : inspection.stages) {
    const std::vector<snapshot::Patch> patches = stage.patches();
    const auto diffs = diffs_of(inspection.layout, settings, stage, patches);
    differs = differs || !patches.empty();
    if (!stage.record.knows_patches)
      print_note("Patches that " + stage.name + " had before it was adopted are unknown.");
    std::vector<Json> listed;
    for (size_t i = 0; i < patches.size(); ++i) {
      Json members = patch_members(patches[i]);
      members["diff"] = value_or_null(diffs[i]);
      listed.push_back(members);
      if (given.place.json) continue;
      print_line(patch_line(stage, patches[i]));
      print_diff(diffs[i].value_or(
          "  Its hash differs. The lines cannot be shown, as the original is not in this repository.\n"));
    }
    stages.push_back(Json::object({{"stage", stage.name}, {"patches", listed}}));
  }
  if (given.place.json) print_json_report(Json::object({{"stages", stages}}));
  return differs ? kFailure : kSuccess;
}

std::optional<int64_t> days_since(const std::string& date) {
  const std::optional<std::time_t> moment = release::parse_date(date);
  return moment ? std::optional(std::max<int64_t>(std::time(nullptr) - *moment, 0) / release::kDay) : std::nullopt;
}

std::string with_age(const std::string& date) {
  const std::optional<int64_t> days = days_since(date);
  return !days ? date
               : date + ", " + (*days == 0 ? "less than a day" : counted(static_cast<size_t>(*days), "day")) + " ago";
}

void print_stage_status(const snapshot::SnapshotStage& stage, const std::optional<snapshot::Distance>& distance) {
  const std::vector<snapshot::Patch> patches = stage.patches();
  std::string from_head = "unknown, as the commit is not in this repository";
  if (distance) {
    from_head = counted(distance->behind, "commit") + " behind";
    if (distance->behind > 0) from_head += base::concat(", ", distance->behind_in_source, " of them in the source");
    if (distance->ahead > 0) from_head += base::concat("; ", distance->ahead, " ahead");
  }
  std::string patched = patches.empty() ? "none"
                                        : base::concat(counted(patches.size(), "file"), ", ",
                                                       patches.size() - count_drift(patches), " accepted");
  if (!stage.record.knows_patches) patched += " since it was adopted; earlier ones are unknown";
  print_line(stage.name);
  print_line("  commit     " + commit_text(stage.metadata));
  print_line("  committed  " + with_age(stage.metadata.commit_date));
  print_line("  frozen     " + with_age(stage.metadata.snapshot_created) + ", by " + stage.metadata.created_by);
  print_line("  from HEAD  " + from_head);
  print_line("  files      " + std::to_string(stage.files.size()));
  print_line("  patches    " + patched);
  if (!stage.fault().empty()) print_warning(stage.name + ": " + stage.fault());
}

int show_snapshot_status(const InspectionArguments& given) {
  const Inspection inspection(given);
  std::vector<Json> stages;
  for (const snapshot::SnapshotStage& stage : inspection.stages) {
    const std::optional<snapshot::Distance> distance = distance_from_head(inspection.layout, stage);
    if (!given.place.json) print_stage_status(stage, distance);
    Json members = stage_members(stage.name, stage.metadata);
    members.update({{"age_days", value_or_null(days_since(stage.metadata.snapshot_created))},
                    {"commit_age_days", value_or_null(days_since(stage.metadata.commit_date))},
                    {"behind", distance ? Json(distance->behind) : Json()},
                    {"behind_in_source", distance ? Json(distance->behind_in_source) : Json()},
                    {"ahead", distance ? Json(distance->ahead) : Json()},
                    {"files", stage.files.size()},
                    {"patches_known", stage.record.knows_patches},
                    {"patches", patches_json(stage)}});
    stages.push_back(members);
  }
  if (given.place.json) print_json_report(Json::object({{"stages", stages}}));
  return kSuccess;
}

int print_snapshot_aliases(const InspectionArguments& given) {
  if (given.format != "bazel" && given.format != "buck2")
    throw UsageError("--format takes bazel or buck2, not '" + given.format + "'");
  const snapshot::Layout layout = given.place.layout();
  ProgressDisplay progress;
  const snapshot::Transaction reading(layout, snapshot::Transaction::Kind::reading, progress);
  const snapshot::SnapshotSettings settings = settings_of_stages(layout);
  if (settings.destination.empty()) release::throw_error(layout.shown(), " has no snapshot");
  snapshot::AliasRequest request = given.aliases;
  request.is_for_bazel = given.format == "bazel";
  if (request.name.empty()) request.name = snapshot::last_part(settings.destination);
  if (request.target.empty()) request.target = request.name;
  if (!release::Regex(R"(^[\w.+-]+$)").is_found_in(request.name))
    throw UsageError("'" + request.name + "' cannot be the name of a target; give --name");
  print_document(aliases_text(layout, settings, request), given.place.json);
  return kSuccess;
}

}  // namespace

Commands snapshot_inspection_commands() {
  const auto given = std::make_shared<InspectionArguments>();
  const std::vector<Flag> flags =
      given->place.flags() + std::vector<Flag>{{"--stage", "STAGE", "Only this one", &given->stage}};
  return {
      {.name = "snapshot verify",
       .summary = "Check the stages against their recorded hashes; exit 1 on drift",
       .example = "anyccl snapshot verify --snapshots-root comms/rcclx/snapshots",
       .flags = flags,
       .run = with_arguments(given, verify_snapshots)},
      {.name = "snapshot diff",
       .summary = "Show the hand patches; exit 1 if there are any",
       .example = "anyccl snapshot diff --stage stable --snapshots-root comms/rcclx/snapshots",
       .flags = flags,
       .run = with_arguments(given, diff_snapshots)},
      {.name = "snapshot status",
       .summary = "Show each stage's commit, age, distance from HEAD and patches",
       .example = "anyccl snapshot status --snapshots-root comms/rcclx/snapshots",
       .flags = flags,
       .run = with_arguments(given, show_snapshot_status)},
      {.name = "snapshot aliases",
       .summary = "Print a build file with an alias for each version, and a selector",
       .example =
           "anyccl snapshot aliases --format buck2 --snapshots-root comms/rcclx/snapshots > comms/rcclx/snapshots/BUCK",
       .flags = given->place.flags() +
                std::vector<Flag>{
                    {"--format", "NAME", "bazel or buck2", &given->format, true},
                    {"--name", "NAME", "How the aliases begin (default: the source's last part)", &given->aliases.name},
                    {"--target", "TARGET", "The library in the source, as NAME or FOLDER:NAME (default: --name)",
                     &given->aliases.target},
                    {"--default", "VERSION", "dev, stable (the default) or last-stable", &given->aliases.chosen}},
       .run = with_arguments(given, print_snapshot_aliases)}};
}

}  // namespace anyccl::cli
