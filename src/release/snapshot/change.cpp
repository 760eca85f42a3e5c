#include "release/snapshot/change.hpp"

#include "release/support/dates.hpp"
#include "release/files/folders.hpp"
#include "release/snapshot/candidate.hpp"
#include "release/snapshot/checkout.hpp"
#include "release/snapshot/gate.hpp"
#include "release/snapshot/mentions.hpp"
#include "release/snapshot/patches.hpp"
#include "release/snapshot/transaction.hpp"

namespace anyccl::release::snapshot {
namespace {

std::string some_of(const Names& paths) {
  constexpr size_t kMost = 10;
  if (paths.size() <= kMost) return base::join(paths, ", ");
  return base::concat(base::join({paths.begin(), paths.begin() + kMost}, ", "), " and ", paths.size() - kMost, " more");
}

// Replaces stages by their candidates, all or none.
class Change {
 public:
  Change(const Site& site, Settings settings, const ChangeOptions& options, Transaction& transaction,
         Reporter& reporter)
      : site_(site), settings_(std::move(settings)), options_(options), transaction_(transaction), reporter_(reporter) {
    if (options.gate) settings_.gate = *options.gate;
  }

  // `old` must outlive this. In a rotation, the patches that the old stage only carried retire with it.
  void add(Stage candidate, const std::optional<Stage>& old, bool is_rotation) {
    Replacement& each = replacements_.emplace_back(Replacement{std::move(candidate), &old});
    each.report = {each.candidate.name, {}, old ? old->record.commit : ""};
    if (old) take_patches(each, *old, is_rotation);
    note_conversions(each.candidate);
    count_changes(each);
  }

  Outcome finish() {
    Outcome outcome;
    std::vector<const Stage*> changed;
    for (Replacement& each : replacements_) {
      each.report.references = find_live_references(site_, settings_, each.candidate);
      outcome.stages.push_back(each.report);
      if (!each.report.is_changed) continue;
      if (const std::optional<Stage>& old = *each.old) inherit(each.candidate, *old);
      write_own_files(each.candidate, *each.old);
      changed.push_back(&each.candidate);
    }
    if (!changed.empty() && !settings_.gate.empty()) {
      if (options_.dry_run) reporter_.note("A dry run does not run the gate.");
      if (!options_.dry_run) pass_gate(site_, settings_, changed, transaction_.lock(), reporter_);
    }
    outcome.wrote_settings = !fs::exists(site_.root / kSettingsFile);
    if (outcome.wrote_settings) transaction_.replace_file(kSettingsFile, settings_.text());
    for (const Replacement& each : replacements_) {
      if (!each.report.is_changed) continue;
      if (const std::optional<Stage>& old = *each.old) save_what_would_be_lost(*old, each.to_save);
      transaction_.replace_stage(each.candidate.name, *each.old);
    }
    transaction_.commit();
    return outcome;
  }

 private:
  struct Replacement {
    Stage candidate;
    const std::optional<Stage>* old;
    StageChange report = {};
    Names to_save = {};
  };

  void take_patches(Replacement& each, const Stage& old, bool is_rotation) const {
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
    const std::vector<Fate> fates =
        carry_patches(site_, settings_, old, patches, each.candidate, options_.reapply_patches);
    StageChange& report = each.report;
    Names conflicts;
    for (size_t i = 0; i < patches.size(); ++i) {
      (fates[i] == Fate::contained   ? report.contained
       : fates[i] == Fate::reapplied ? report.reapplied
                                     : report.discarded)
          .push_back(patches[i].path);
      if (fates[i] == Fate::conflicts) conflicts.push_back(patches[i].path);
    }
    add_new(each.to_save, report.discarded);
    if (report.discarded.empty() || options_.discard_patches) return;
    if (conflicts.size() == report.discarded.size()) {
      refuse("the new ", old.name, " would drop hand patches that do not merge into it: ", some_of(conflicts),
             ". Nothing was changed. Make them in the source, or add --discard-patches to drop just these");
    }
    refuse("the new ", old.name, " would drop hand patches to ", some_of(report.discarded),
           ". Nothing was changed. `anyccl snapshot diff` shows them; go on with --reapply-patches",
           conflicts.empty() ? "" : " (which cannot merge " + some_of(conflicts) + ")", " or --discard-patches");
  }

  static void count_changes(Replacement& each) {
    Stage& candidate = each.candidate;
    StageChange& report = each.report;
    const std::optional<Stage>& old = *each.old;
    report.files = report.added = candidate.files.size();
    report.is_changed = true;
    if (old) {
      for (const auto& [path, version] : old->files) {
        const std::optional<Version> now = version_in(candidate.files, path);
        if (now) --report.added;
        if (now != version) ++(now ? report.modified : report.removed);
      }
      report.is_changed =
          candidate.files != old->files || candidate.record != old->record || candidate.metadata != old->metadata;
    }
    report.metadata = candidate.metadata;
  }

  void save_what_would_be_lost(const Stage& old, Names paths) const {
    if (!old.record.knows_patches) {
      reporter_.warn(old.name + " was adopted without its commit, so any hand patches in it are unknown");
      paths = paths_of(old.files);
    }
    std::erase_if(paths, [&](const std::string& path) { return !old.files.contains(path); });
    if (paths.empty() || options_.dry_run) return;
    const fs::path folder =
        site_.cache() / "replaced" / base::concat(old.name, "-", date_text(std::time(nullptr)), "-", getpid());
    make_folders(folder, paths);
    for (const std::string& path : paths) copy_content(old.file(path), folder / path, old.files.at(path).mode);
    flush_file_system(folder);
    reporter_.note(base::concat("The ", old.record.knows_patches ? "patched " : "", "files of the old ", old.name,
                                " are kept in ", folder.string()));
  }

  const Site& site_;
  Settings settings_;
  const ChangeOptions& options_;
  Transaction& transaction_;
  Reporter& reporter_;
  std::vector<Replacement> replacements_;
};

Transaction::Kind kind_for(const ChangeOptions& options) {
  return options.dry_run ? Transaction::Kind::rehearsal : Transaction::Kind::writing;
}

// What is not of a snapshot stays in its stage, as it is.
void warn_of_strays(const Site& site, const Stage& stable, const std::optional<Stage>& last_stable,
                    Reporter& reporter) {
  Names left_behind;
  for (const TreeEntry& entry : stable.foreign) {
    if (!entry.is_folder() && !below(stable.record.destination, entry.path) &&
        !find_entry(site.root / kLastStable, entry.path))
      left_behind.push_back(entry.path);
  }
  if (!left_behind.empty())
    reporter.warn("these files of stable are not of the snapshot, so they are not rotated: " + some_of(left_behind));
  const StageRenamer renamer(site, stable.record, kStable, kLastStable);
  for (const TreeEntry& entry : last_stable ? last_stable->foreign : std::vector<TreeEntry>()) {
    const std::optional<Mode> mode = mode_of(entry);
    std::string text = mode ? read_if_text(site.root / kLastStable / entry.path, *mode).value_or("") : "";
    if (renamer.rename_in("", text))
      reporter.warn(site.shown(joined(kLastStable, entry.path)) + " is not of the snapshot, and refers to stable");
  }
}

// Committing a snapshot moves HEAD, but gives nothing new to freeze.
bool differ_only_in_snapshots(const Site& site, const std::string& earlier, const std::string& commit) {
  const std::optional<std::string> id = site.repository ? site.repository->find_commit(earlier) : std::nullopt;
  if (!id || !site.root_path) return false;
  Names paths =
      base::split(site.clone().run({"diff-tree", "-r", "-z", "--name-only", "--no-renames", *id, commit}), '\0');
  std::erase(paths, "");
  const auto is_of_snapshots = [&](const std::string& path) {
    return below(site.root_path.value_or(""), path).has_value();
  };
  return !paths.empty() && std::ranges::all_of(paths, is_of_snapshots);
}

// Whether the candidate is the old stage over again. If so, it takes that one's metadata.
bool repeats(const Site& site, const Origin& origin, const Stage& old, Stage& candidate) {
  const bool has_same_files =
      old.record.files == candidate.record.files && old.record.destination == candidate.record.destination;
  const std::string& commit = candidate.record.commit;
  const bool has_same_commit =
      old.record.commit == commit || (origin.folder.empty() && site.clone().find_commit(old.record.commit) == commit);
  if (!has_same_files) return has_same_commit && origin.folder.empty();
  if (!has_same_commit && !(origin.folder.empty() && differ_only_in_snapshots(site, old.record.commit, commit)))
    return false;
  if (old.has_metadata && old.metadata.commit == old.record.commit) {
    candidate.metadata = old.metadata;
    candidate.record.commit = old.record.commit;
  }
  return true;
}

}  // namespace

Outcome create(const Site& site, const CreateRequest& request, const ChangeOptions& options, Reporter& reporter) {
  Origin origin = request.from_dir.empty() ? Origin::of_commit(site, request.commit.empty() ? "HEAD" : request.commit)
                                           : Origin{Metadata::of_commit(request.commit, "", ""), request.from_dir};
  if (!request.from_dir.empty() && !fs::is_directory(origin.folder)) refuse("there is no folder ", request.from_dir);
  if (!request.from_dir.empty()) origin.folder = fs::canonical(origin.folder);
  Transaction transaction(site, kind_for(options), reporter);
  const std::optional<Stage> old = read_stage(site, request.stage);
  const std::optional<Stage> older = request.rotate ? read_stage(site, kLastStable) : std::nullopt;
  const Settings settings =
      settings_in_force(site, request.layout, origin.folder.empty() ? origin.metadata.commit : "", origin.folder);
  if (!origin.folder.empty()) origin.folder = source_in(site, settings, origin.folder);

  Stage candidate = freeze(site, settings, origin, request.stage, transaction.place_for(request.stage));
  for (const auto& [path, version] : candidate.files) {
    if (path.ends_with("/" + joined(kStable, kRecordFile)))
      reporter.warn("the source has other snapshots, which are frozen with it: " + path);
  }
  for (const std::string& path : encoding_rule_files(candidate)) {
    reporter.warn(path +
                  " sets a working-tree-encoding, which git would apply to the frozen files too; exclude it in " +
                  site.shown(kSettingsFile) + " and create the stage again");
  }
  const bool is_repeated = old && repeats(site, origin, *old, candidate);
  Change change(site, settings, options, transaction, reporter);
  if (request.rotate && !old) reporter.warn("there is no stable to rotate yet");
  if (request.rotate && is_repeated) reporter.note("stable is of this commit already, so nothing is rotated.");
  if (request.rotate && old && !is_repeated) {
    warn_of_strays(site, *old, older, reporter);
    change.add(copy_as(site, settings, *old, kLastStable, transaction.place_for(kLastStable)), older, true);
  }
  change.add(std::move(candidate), old, false);
  return change.finish();
}

Outcome copy_stage_to(const Site& site, const std::string& to, const ChangeOptions& options, Reporter& reporter) {
  Transaction transaction(site, kind_for(options), reporter);
  const Stage original = read_stages(site, to == kStable ? kLastStable : kStable).at(0);
  const std::optional<Stage> old = read_stage(site, to);
  const Settings settings = settings_of_stages(site);
  Change change(site, settings, options, transaction, reporter);
  if (to == kLastStable) warn_of_strays(site, original, old, reporter);
  change.add(copy_as(site, settings, original, to, transaction.place_for(to)), old, to == kLastStable);
  return change.finish();
}

}  // namespace anyccl::release::snapshot
