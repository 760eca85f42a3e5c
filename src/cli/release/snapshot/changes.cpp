// The snapshot commands that write.
#include "cli/release/json_report.hpp"
#include "cli/release/progress.hpp"
#include "cli/release/snapshot/arguments.hpp"
#include "release/snapshot/adopt.hpp"
#include "release/snapshot/change.hpp"

namespace anyccl::cli {
namespace {

namespace snapshot = release::snapshot;

struct SnapshotChangeArguments {
  snapshot::ChangeOptions options() const {
    if (no_gate && gate) throw UsageError("--gate and --no-gate contradict each other");
    if (gate == "") throw UsageError("--gate is empty; --no-gate skips the gate");
    return {dry_run, reapply_patches, discard_patches, no_gate ? "" : gate};
  }

  LayoutArguments place;
  snapshot::CreateRequest request;
  std::optional<std::string> gate;
  std::optional<std::string> commit;
  bool as_standing = false;
  bool rotate_only = false;
  bool dry_run = false;
  bool reapply_patches = false;
  bool discard_patches = false;
  bool no_gate = false;
};

Json change_json(const snapshot::StageChange& change) {
  std::vector<Json> references;
  references.reserve(change.references.size());
  for (const snapshot::Reference& each : change.references)
    references.push_back(
        Json::object({{"path", each.path}, {"line", each.line}, {"target", each.target}, {"live", each.is_live}}));
  Json members = stage_members(change.stage, change.metadata);
  members.update({{"previous_commit", text_or_null(change.previous_commit)},
                  {"changed", change.is_changed},
                  {"files", change.files},
                  {"added", change.added},
                  {"modified", change.modified},
                  {"removed", change.removed},
                  {"patches_contained", change.contained},
                  {"patches_reapplied", change.reapplied},
                  {"patches_discarded", change.discarded},
                  {"live_references", references}});
  return members;
}

void warn_of_references(const snapshot::StageChange& change) {
  constexpr size_t kMostShown = 20;
  for (const snapshot::Reference& each : change.references | std::views::take(kMostShown)) {
    print_warning(base::concat(
        change.stage, ": ", each.path, each.line != 0 ? base::concat(":", each.line) : "",
        each.is_live ? " refers to the live source tree: " : " refers to what the snapshot lacks: ", each.target));
  }
  if (change.references.size() > kMostShown)
    print_warning(
        base::concat(change.stage, " has ", change.references.size() - kMostShown, " more of those; --json lists all"));
}

void print_stage_change(const snapshot::StageChange& change, bool dry_run) {
  if (!change.is_changed) return print_line(change.stage + " is " + commit_text(change.metadata) + " already");
  const std::string counts =
      base::concat("; ", change.added, " added, ", change.modified, " modified, ", change.removed, " removed");
  print_line(base::concat(change.stage, dry_run ? " would be " : " is now ", commit_text(change.metadata), ": ",
                          counted(change.files, "file"), change.previous_commit.empty() ? "" : counts));
  for (const std::string& path : change.contained) print_line("  it has the patch to " + path + " already");
  for (const std::string& path : change.reapplied) print_line("  patch re-applied: " + path);
  for (const std::string& path : change.discarded) print_line("  patch discarded: " + path);
}

void print_settings_written(const snapshot::Layout& layout, bool dry_run) {
  print_line((dry_run ? "Would write " : "Wrote ") + layout.shown(snapshot::kSettingsFile));
}

int print_outcome(const snapshot::Layout& layout, const snapshot::ChangeReport& outcome,
                  const SnapshotChangeArguments& given) {
  std::vector<Json> stages;
  for (const snapshot::StageChange& change : outcome.stages) {
    warn_of_references(change);
    if (given.place.json) stages.push_back(change_json(change));
    if (!given.place.json) print_stage_change(change, given.dry_run);
  }
  const bool changed =
      outcome.wrote_settings || std::ranges::any_of(outcome.stages, &snapshot::StageChange::is_changed);
  if (given.place.json)
    print_json_report(Json::object({{"changed", changed}, {"dry_run", given.dry_run}, {"stages", stages}}));
  if (!given.place.json && outcome.wrote_settings) print_settings_written(layout, given.dry_run);
  return kSuccess;
}

int copy_snapshot_to(const std::string& stage, const SnapshotChangeArguments& given) {
  const snapshot::ChangeOptions options = given.options();
  const snapshot::Layout layout = given.place.layout();
  ProgressDisplay progress;
  return print_outcome(layout, copy_stage_to(layout, stage, options, progress), given);
}

int rotate_snapshots(const SnapshotChangeArguments& given) { return copy_snapshot_to(snapshot::kLastStable, given); }
int roll_snapshots_back(const SnapshotChangeArguments& given) { return copy_snapshot_to(snapshot::kStable, given); }

void check_path_flags(const snapshot::PathFlags& flags) {
  if (flags.whole_path && !flags.destination.empty()) throw UsageError("give either --destination or --whole-path");
  if (!flags.destination.empty()) as_usage([&] { return snapshot::checked_destination(flags.destination); });
}

int create_snapshot(const SnapshotChangeArguments& given) {
  if (given.commit == "") throw UsageError("--commit is empty");
  snapshot::CreateRequest request = given.request;
  request.commit = given.commit.value_or("");
  if (given.rotate_only) {
    if (!request.stage.empty() || !request.commit.empty() || !request.from_dir.empty() || request.rotate)
      throw UsageError("--rotate-only goes without --stage, --commit, --from-dir and --rotate");
    return rotate_snapshots(given);
  }
  if (stage_named(request.stage).empty()) throw UsageError("give --stage stable or --stage last-stable");
  if (request.rotate && request.stage != snapshot::kStable) throw UsageError("--rotate goes only with --stage stable");
  check_path_flags(request.paths);
  const snapshot::ChangeOptions options = given.options();
  const snapshot::Layout layout = given.place.layout();
  ProgressDisplay progress;
  return print_outcome(layout, create(layout, request, options, progress), given);
}

int adopt_snapshots(const SnapshotChangeArguments& given) {
  check_path_flags(given.request.paths);
  const snapshot::Layout layout = given.place.layout();
  ProgressDisplay progress;
  const snapshot::Adoption adoption = adopt(layout, given.request.paths, given.dry_run, progress);
  const snapshot::SnapshotSettings& settings = adoption.settings;
  if (given.place.json) {
    std::vector<Json> stages;
    for (const snapshot::SnapshotStage& stage : adoption.stages) {
      Json members = stage_members(stage.name, stage.metadata);
      members.update({{"files", stage.files.size()},
                      {"patches_known", stage.record.knows_patches},
                      {"patches", patches_json(stage)}});
      stages.push_back(members);
    }
    print_json_report(Json::object({{"changed", adoption.wrote_settings || !stages.empty()},
                                    {"dry_run", given.dry_run},
                                    {"source", settings.source},
                                    {"destination", settings.destination},
                                    {"left_out", adoption.left_out},
                                    {"stages", stages}}));
    return kSuccess;
  }
  if (adoption.wrote_settings) {
    print_settings_written(layout, given.dry_run);
    print_line("  the source is " + settings.source + ", and a stage has it in " + settings.destination);
    for (const snapshot::Glob& glob : settings.include) print_line("  it takes " + glob.text());
    for (const std::string& name : adoption.left_out) print_line("  it leaves out /" + name);
    for (const snapshot::Glob& glob : settings.exclude) print_line("  it leaves out " + glob.text());
    if (!settings.rules.empty()) print_line("  labels and include paths are pointed at the stage");
  }
  for (const snapshot::SnapshotStage& stage : adoption.stages) {
    const std::vector<snapshot::Patch> patches = stage.patches();
    print_line(base::concat(
        stage.name, " is ", commit_text(stage.metadata), ": ", counted(stage.files.size(), "file"), ", ",
        stage.record.knows_patches ? std::to_string(patches.size()) + " patched" : "hand patches unknown"));
    for (const snapshot::Patch& patch : patches) print_line("  " + patch_line(stage, patch));
  }
  if (adoption.stages.empty()) print_line("The stages are adopted already.");
  return kSuccess;
}

int accept_patches(const SnapshotChangeArguments& given) {
  const std::string only = stage_named(given.request.stage);
  ProgressDisplay progress;
  std::vector<Json> accepted;
  for (const snapshot::SnapshotStage& stage :
       accept(given.place.layout(), only, given.as_standing, given.dry_run, progress)) {
    for (const snapshot::Patch& patch : stage.patches()) {
      if (given.as_standing ? patch.is_standing : patch.is_accepted) continue;
      accepted.push_back(Json::object({{"stage", stage.name}, {"path", patch.path}, {"kind", patch.kind()}}));
      if (!given.place.json)
        print_line(patch_line(stage, patch) + (given.dry_run ? " would be accepted" : " is accepted"));
    }
  }
  if (given.place.json) print_json_report(Json::object({{"dry_run", given.dry_run}, {"accepted", accepted}}));
  if (!given.place.json && accepted.empty()) print_line("There is no patch to accept.");
  return kSuccess;
}

}  // namespace

Commands snapshot_change_commands() {
  const auto given = std::make_shared<SnapshotChangeArguments>();
  snapshot::CreateRequest& request = given->request;
  const std::vector<Flag> common =
      given->place.flags() +
      std::vector<Flag>{{"--dry-run", "", "Say what would happen, and change nothing", &given->dry_run}};
  const std::vector<Flag> paths = {
      {"--source", "PATH", "On first use: the folder to freeze (default: the one around the snapshots)",
       &request.paths.source},
      {"--destination", "PATH", "On first use: where a stage has it (default: the source's last part)",
       &request.paths.destination},
      {"--whole-path", "", "On first use: a stage has the source under its whole path", &request.paths.whole_path}};
  const std::vector<Flag> replacing = {
      {"--reapply-patches", "", "Merge the old stage's hand patches into the new one", &given->reapply_patches},
      {"--discard-patches", "", "Drop them; with --reapply-patches, only those that do not merge",
       &given->discard_patches},
      {"--gate", "CMD", "A shell command that must pass on the candidate, for each variant", &given->gate},
      {"--no-gate", "", "Skip the gate of snapshot.toml", &given->no_gate}};
  const std::vector<Flag> creating = {
      {"--stage", "STAGE", "stable or last-stable", &request.stage},
      {"--commit", "REV", "The commit to freeze (default: HEAD)", &given->commit},
      {"--rotate", "", "First make the present stable the last-stable", &request.rotate},
      {"--rotate-only", "", "Only that, as `snapshot rotate` does", &given->rotate_only},
      {"--from-dir", "DIR", "Freeze this folder or checkout; --commit is then only recorded", &request.from_dir}};
  return {{.name = "snapshot create",
           .summary = "Freeze the source of a commit as a stage",
           .example =
               "anyccl snapshot create --stage stable --commit abc123 --rotate --snapshots-root comms/rcclx/snapshots",
           .flags = creating + common + paths + replacing,
           .run = with_arguments(given, create_snapshot)},
          {.name = "snapshot rotate",
           .summary = "Make last-stable a copy of stable",
           .example = "anyccl snapshot rotate --snapshots-root comms/rcclx/snapshots",
           .flags = common + replacing,
           .run = with_arguments(given, rotate_snapshots)},
          {.name = "snapshot rollback",
           .summary = "Make last-stable the stable again",
           .example = "anyccl snapshot rollback --snapshots-root comms/rcclx/snapshots",
           .flags = common + replacing,
           .run = with_arguments(given, roll_snapshots_back)},
          {.name = "snapshot adopt",
           .summary = "Take over stages that another tool has written",
           .example = "anyccl snapshot adopt --snapshots-root comms/rcclx/snapshots",
           .flags = common + paths,
           .run = with_arguments(given, adopt_snapshots)},
          {.name = "snapshot accept",
           .summary = "Record the present hand patches, so that verify passes with them",
           .example = "anyccl snapshot accept --stage stable --snapshots-root comms/rcclx/snapshots",
           .flags = common + std::vector<Flag>{{"--stage", "STAGE", "Only this one", &request.stage},
                                               {"--standing", "", "Also re-apply them to each new snapshot, unasked",
                                                &given->as_standing}},
           .run = with_arguments(given, accept_patches)}};
}

}  // namespace anyccl::cli
