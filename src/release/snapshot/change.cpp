#include "release/snapshot/change.hpp"

#include "release/files/folders.hpp"
#include "release/snapshot/candidate.hpp"
#include "release/snapshot/checkout.hpp"
#include "release/snapshot/gate.hpp"
#include "release/snapshot/mentions.hpp"
#include "release/snapshot/patches.hpp"
#include "release/snapshot/transaction.hpp"
#include "release/support/dates.hpp"

namespace anyccl::release::snapshot {
namespace {

// Replaces stages with their candidates, either all of them or none.
class StageReplacer {
 public:
  StageReplacer(const Layout& layout, SnapshotSettings settings, const ChangeOptions& options, Transaction& transaction,
                Reporter& reporter)
      : layout_(layout),
        settings_(std::move(settings)),
        options_(options),
        transaction_(transaction),
        reporter_(reporter) {
    if (options.gate) settings_.gate = *options.gate;
  }

  // `old` must outlive this object. In a rotation, the patches that the old last-stable had only carried over from its
  // time as stable are dropped with it.
  void add(SnapshotStage candidate, const std::optional<SnapshotStage>& old, bool is_rotation) {
    Replacement& each = replacements_.emplace_back(Replacement{std::move(candidate), &old});
    each.report = {each.candidate.name, {}, old ? old->record.commit : ""};
    if (old) take_patches(each, *old, is_rotation);
    record_conversions(each.candidate);
    count_changes(each);
  }

  ChangeReport finish() {
    ChangeReport outcome;
    std::vector<const SnapshotStage*> changed;
    for (Replacement& each : replacements_) {
      each.report.references = find_live_references(layout_, settings_, each.candidate);
      outcome.stages.push_back(each.report);
      if (!each.report.is_changed) continue;
      if (const std::optional<SnapshotStage>& old = *each.old) inherit(each.candidate, *old);
      write_own_files(each.candidate, *each.old);
      changed.push_back(&each.candidate);
    }
    if (!changed.empty() && !settings_.gate.empty()) {
      if (options_.dry_run) reporter_.note("A dry run does not run the gate.");
      if (!options_.dry_run) run_gate(layout_, settings_, changed, transaction_.lock(), reporter_);
    }
    outcome.wrote_settings = !fs::exists(layout_.root / kSettingsFile);
    if (outcome.wrote_settings) transaction_.replace_file(kSettingsFile, settings_.text());
    for (const Replacement& each : replacements_) {
      if (!each.report.is_changed) continue;
      if (const std::optional<SnapshotStage>& old = *each.old) save_what_would_be_lost(*old, each.to_save);
      transaction_.replace_stage(each.candidate.name, *each.old);
    }
    transaction_.commit();
    return outcome;
  }

 private:
  struct Replacement {
    SnapshotStage candidate;
    const std::optional<SnapshotStage>* old;
    StageChange report = {};
    Names to_save = {};
  };

  void take_patches(Replacement& each, const SnapshotStage& old, bool is_rotation) const {
    std::vector<Patch> patches;
    for (const Patch& patch : old.patches()) {
      if (!is_rotation || !patch.is_carried) {
        patches.push_back(patch);
      } else if (version_in(each.candidate.files, patch.path) != patch.after) {
        each.to_save.push_back(patch.path);
      }
    }
    if (!each.to_save.empty())
      reporter_.warn("the patches of the old last-stable retire with it: " + some_of(each.to_save));
    const std::vector<PatchOutcome> outcomes =
        carry_patches(layout_, settings_, old, patches, each.candidate, options_.reapply_patches);
    StageChange& report = each.report;
    Names conflicts;
    for (size_t i = 0; i < patches.size(); ++i) {
      (outcomes[i] == PatchOutcome::contained   ? report.contained
       : outcomes[i] == PatchOutcome::reapplied ? report.reapplied
                                                : report.discarded)
          .push_back(patches[i].path);
      if (outcomes[i] == PatchOutcome::conflicts) conflicts.push_back(patches[i].path);
    }
    add_new(each.to_save, report.discarded);
    if (report.discarded.empty() || options_.discard_patches) return;
    if (conflicts.size() == report.discarded.size()) {
      throw_error("the new ", old.name, " would drop hand patches that do not merge into it: ", some_of(conflicts),
                  ". Nothing was changed. Make them in the source, or add --discard-patches to drop just these");
    }
    throw_error("the new ", old.name, " would drop hand patches to ", some_of(report.discarded),
                ". Nothing was changed. `anyccl snapshot diff` shows them; go on with --reapply-patches",
                conflicts.empty() ? "" : " (which cannot merge " + some_of(conflicts) + ")", " or --discard-patches");
  }

  static void count_changes(Replacement& each) {
    SnapshotStage& candidate = each.candidate;
    StageChange& report = each.report;
    const std::optional<SnapshotStage>& old = *each.old;
    report.files = report.added = candidate.files.size();
    report.is_changed = true;
    if (old) {
      for (const auto& [path, version] : old->files) {
        const std::optional<FileVersion> now = version_in(candidate.files, path);
        if (now) --report.added;
        if (now != version) ++(now ? report.modified : report.removed);
      }
      report.is_changed =
          candidate.files != old->files || candidate.record != old->record || candidate.metadata != old->metadata;
    }
    report.metadata = candidate.metadata;
  }

  void save_what_would_be_lost(const SnapshotStage& old, Names paths) const {
    if (!old.record.knows_patches) {
      reporter_.warn(old.name + " was adopted without its commit, so any hand patches in it are unknown");
      paths = paths_of(old.files);
    }
    std::erase_if(paths, [&](const std::string& path) { return !old.files.contains(path); });
    if (paths.empty() || options_.dry_run) return;
    const fs::path folder =
        layout_.cache() / "replaced" / base::concat(old.name, "-", date_text(std::time(nullptr)), "-", getpid());
    make_folders(folder, paths);
    for (const std::string& path : paths) copy_content(old.file(path), folder / path, old.files.at(path).mode);
    flush_file_system(folder);
    reporter_.note(base::concat("The ", old.record.knows_patches ? "patched " : "", "files of the old ", old.name,
                                " are kept in ", folder.string()));
  }

  const Layout& layout_;
  SnapshotSettings settings_;
  const ChangeOptions& options_;
  Transaction& transaction_;
  Reporter& reporter_;
  std::vector<Replacement> replacements_;
};

Transaction::Kind kind_for(const ChangeOptions& options) {
  return options.dry_run ? Transaction::Kind::dry_run : Transaction::Kind::writing;
}

// Foreign files are not rotated or renamed, but stay in their stage. This warns where that could be a surprise.
void warn_of_foreign_files(const Layout& layout, const SnapshotStage& stable,
                           const std::optional<SnapshotStage>& last_stable, Reporter& reporter) {
  Names left_behind;
  for (const TreeEntry& entry : stable.foreign) {
    if (!entry.is_folder() && !below(stable.record.destination, entry.path) &&
        !find_entry(layout.root / kLastStable, entry.path))
      left_behind.push_back(entry.path);
  }
  if (!left_behind.empty())
    reporter.warn("these files of stable are not of the snapshot, so they are not rotated: " + some_of(left_behind));
  const StageRenamer renamer(layout, stable.record, kStable, kLastStable);
  for (const TreeEntry& entry : last_stable ? last_stable->foreign : std::vector<TreeEntry>()) {
    const std::optional<FileMode> mode = mode_of(entry);
    std::string text = mode ? read_if_text(layout.root / kLastStable / entry.path, *mode).value_or("") : "";
    if (renamer.rename_in("", text))
      reporter.warn(layout.shown(joined(kLastStable, entry.path)) + " is not of the snapshot, and refers to stable");
  }
}

// Committing a snapshot moves HEAD, but gives nothing new to freeze. This detects that case.
bool differ_only_in_snapshots(const Layout& layout, const std::string& earlier, const std::string& commit) {
  const std::optional<std::string> id = layout.repository ? layout.repository->find_commit(earlier) : std::nullopt;
  if (!id || !layout.root_path) return false;
  Names paths =
      base::split(layout.clone().run({"diff-tree", "-r", "-z", "--name-only", "--no-renames", *id, commit}), '\0');
  std::erase(paths, "");
  const auto is_of_snapshots = [&](const std::string& path) {
    return below(layout.root_path.value_or(""), path).has_value();
  };
  return !paths.empty() && std::ranges::all_of(paths, is_of_snapshots);
}

// Returns whether the candidate only repeats the old stage. If so, it takes over the old stage's metadata.
bool repeats(const Layout& layout, const Origin& origin, const SnapshotStage& old, SnapshotStage& candidate) {
  const bool has_same_files =
      old.record.files == candidate.record.files && old.record.destination == candidate.record.destination;
  const std::string& commit = candidate.record.commit;
  const bool has_same_commit =
      old.record.commit == commit || (origin.folder.empty() && layout.clone().find_commit(old.record.commit) == commit);
  if (!has_same_files) return has_same_commit && origin.folder.empty();
  if (!has_same_commit && !(origin.folder.empty() && differ_only_in_snapshots(layout, old.record.commit, commit)))
    return false;
  if (old.has_metadata && old.metadata.commit == old.record.commit) {
    candidate.metadata = old.metadata;
    candidate.record.commit = old.record.commit;
  }
  return true;
}

}  // namespace

ChangeReport create(const Layout& layout, const CreateRequest& request, const ChangeOptions& options,
                    Reporter& reporter) {
  Origin origin = request.from_dir.empty() ? Origin::of_commit(layout, request.commit.empty() ? "HEAD" : request.commit)
                                           : Origin{Metadata::of_commit(request.commit, "", ""), request.from_dir};
  if (!request.from_dir.empty() && !fs::is_directory(origin.folder))
    throw_error("there is no folder ", request.from_dir);
  if (!request.from_dir.empty()) origin.folder = fs::canonical(origin.folder);
  Transaction transaction(layout, kind_for(options), reporter);
  const std::optional<SnapshotStage> old = read_stage(layout, request.stage);
  const std::optional<SnapshotStage> older = request.rotate ? read_stage(layout, kLastStable) : std::nullopt;
  const SnapshotSettings settings =
      settings_in_force(layout, request.paths, origin.folder.empty() ? origin.metadata.commit : "", origin.folder);
  if (!origin.folder.empty()) origin.folder = source_in(layout, settings, origin.folder);

  SnapshotStage candidate =
      freeze(layout, settings, origin, request.stage, transaction.candidate_folder(request.stage));
  for (const auto& [path, version] : candidate.files) {
    if (path.ends_with("/" + joined(kStable, kRecordFile)))
      reporter.warn("the source has other snapshots, which are frozen with it: " + path);
  }
  for (const std::string& path : encoding_rule_files(candidate)) {
    reporter.warn(path +
                  " sets a working-tree-encoding, which git would apply to the frozen files too; exclude it in " +
                  layout.shown(kSettingsFile) + " and create the stage again");
  }
  const bool is_repeated = old && repeats(layout, origin, *old, candidate);
  StageReplacer change(layout, settings, options, transaction, reporter);
  if (request.rotate && !old) reporter.warn("there is no stable to rotate yet");
  if (request.rotate && is_repeated) reporter.note("stable is of this commit already, so nothing is rotated.");
  if (request.rotate && old && !is_repeated) {
    warn_of_foreign_files(layout, *old, older, reporter);
    change.add(copy_as(layout, settings, *old, kLastStable, transaction.candidate_folder(kLastStable)), older, true);
  }
  change.add(std::move(candidate), old, false);
  return change.finish();
}

ChangeReport copy_stage_to(const Layout& layout, const std::string& to, const ChangeOptions& options,
                           Reporter& reporter) {
  Transaction transaction(layout, kind_for(options), reporter);
  const SnapshotStage original = read_stages(layout, to == kStable ? kLastStable : kStable).at(0);
  const std::optional<SnapshotStage> old = read_stage(layout, to);
  const SnapshotSettings settings = settings_of_stages(layout);
  StageReplacer change(layout, settings, options, transaction, reporter);
  if (to == kLastStable) warn_of_foreign_files(layout, original, old, reporter);
  change.add(copy_as(layout, settings, original, to, transaction.candidate_folder(to)), old, to == kLastStable);
  return change.finish();
}

}  // namespace anyccl::release::snapshot
