#include "release/snapshot/adopt.hpp"

#include "release/files/folders.hpp"
#include "release/snapshot/candidate.hpp"
#include "release/snapshot/checkout.hpp"
#include "release/snapshot/inference.hpp"
#include "release/snapshot/labels.hpp"
#include "release/snapshot/mentions.hpp"
#include "release/snapshot/rewrite.hpp"
#include "release/snapshot/sources.hpp"
#include "release/snapshot/transaction.hpp"

namespace anyccl::release::snapshot {
namespace {

// Returns a build file's tokens in a form that ignores formatting, how its labels lead to the stage, and the stage's -I
// flag.
Names normalised_tokens(std::string text, const std::vector<LabelEditor>& editors, const std::string& stage) {
  for (const LabelEditor& editor : editors) editor.point_labels(text);
  Names normalised;
  for (const Token& token : tokens_of(text)) {
    if (token.text != "," && !is_include_flag_of(stage, token.text)) normalised.emplace_back(token.text);
  }
  return normalised;
}

// Rebuilds the record from the commit's files, so that every other difference shows as a hand patch.
void recover_patches(const Layout& layout, const SnapshotSettings& settings, const std::string& commit,
                     SnapshotStage& stage) {
  const ScratchFolder scratch;
  FileListing files =
      copy_from_commit(layout.clone(), commit, settings.source, selection_of(layout, settings, {}), scratch.path());
  const FileListing untouched = files;
  stage.record.named = apply_rules(layout, settings, stage.name, scratch.path(), files).named;
  std::vector<LabelEditor> editors;
  for (const RewriteRule& rule : settings.rules) {
    if (const LabelRule* const labels = std::get_if<LabelRule>(&rule.edit))
      editors.emplace_back(layout, settings, *labels, stage.name);
  }
  const StageRenamer rotation(layout, stage.record, kStable, stage.name);
  for (auto& [path, version] : files) {
    const std::optional<FileVersion> there = version_in(stage.files, path);
    if (!there || there == version || there->mode != version.mode) continue;
    const auto tokens_at = [&, mode = version.mode, &name = path](const fs::path& file) {
      std::string text = read_content(file, mode);
      rotation.rename_in(name, text);
      return is_starlark_file(name) ? normalised_tokens(text, editors, stage.name) : Names{text};
    };
    const Names normalised = tokens_at(stage.file(path));
    const Names expected = tokens_at(scratch.path() / path);
    if (there == untouched.at(path) || normalised == expected) {
      version = *there;
    } else if (is_starlark_file(path) && are_edits_of_script(expected, normalised)) {
      stage.record.accepted[path] = there;
      stage.record.standing.insert(path);
    }
  }
  // Scan again, because the record decides which ignored files and converted line ends belong to the snapshot.
  stage.record.files = files;
  stage = scan_stage(layout, stage.name, stage.record);
}

SnapshotStage adopt_stage(const Layout& layout, SnapshotSettings settings, bool is_inferred, const std::string& name,
                          Reporter& reporter) {
  // create_snapshot.py has used two different destinations, so the two stages may differ.
  if (!fs::is_directory(layout.root / name / settings.destination))
    settings.destination = destination_for(layout.root / name, settings.source);
  if (settings.destination.empty())
    throw_error("cannot tell where ", layout.shown(name), " has ", settings.source, "; give --destination");
  // The inferred selection is for the next snapshot. When this stage was made, it may have been another.
  if (is_inferred) fit_selection(layout.root / name / settings.destination, settings);
  StageRecord record;
  record.commit = read_metadata(layout.root / name).commit;
  record.source = settings.source;
  record.destination = settings.destination;
  SnapshotStage stage = scan_stage(layout, name, record);
  try {
    const std::optional<std::string> commit = commit_of_stage(layout, name);
    if (!commit)
      throw_error(record.commit == kUnknown ? "it names no commit"
                                            : "its commit " + record.commit + " is not in this repository");
    recover_patches(layout, settings, *commit, stage);
  } catch (const ReleaseError& error) {
    reporter.warn("the hand patches of " + name +
                  " are unknown, so its files are recorded as they are: " + error.what());
    stage.record.knows_patches = false;
    stage.record.files = stage.files;
  }
  for (const Patch& patch : name == kLastStable ? stage.patches() : std::vector<Patch>())
    stage.record.carried[patch.path] = patch.after;
  record_conversions(stage);
  return stage;
}

}  // namespace

Adoption adopt(const Layout& layout, const PathFlags& flags, bool dry_run, Reporter& reporter) {
  Transaction transaction(layout, dry_run ? Transaction::Kind::dry_run : Transaction::Kind::writing, reporter);
  Names names = kStages;
  std::erase_if(names, [&](const std::string& name) { return !has_stage(layout, name); });
  if (names.empty()) throw_error(layout.shown(), " has no stable or last-stable to adopt");
  Adoption adoption;
  adoption.wrote_settings = !fs::exists(layout.root / kSettingsFile);
  adoption.settings =
      adoption.wrote_settings ? infer_settings(layout, flags, names) : settings_in_force(layout, flags, "", {});
  if (adoption.wrote_settings) transaction.replace_file(kSettingsFile, adoption.settings.text());
  for (const std::string& name : names) {
    if (is_adopted(layout, name)) continue;
    const SnapshotStage& stage =
        adoption.stages.emplace_back(adopt_stage(layout, adoption.settings, adoption.wrote_settings, name, reporter));
    if (!stage.has_metadata) transaction.replace_file(joined(name, kMetadataFile), stage.metadata.text());
    if (!fs::exists(stage.folder / kAttributesFile))
      transaction.replace_file(joined(name, kAttributesFile), kAttributes);
    transaction.replace_file(joined(name, kRecordFile), stage.record.text());
  }
  if (!adoption.stages.empty() && adoption.stages[0].name == names[0]) {
    const SnapshotStage& newest = adoption.stages[0];
    SourceGap gap = gap_to_source(layout, adoption.settings, newest.content_folder());
    adoption.left_out = std::move(gap.left_out);
    // Without the stage's commit, a file that was left out on purpose cannot be told from one that is new.
    if (!newest.record.knows_patches && !gap.taken.empty()) {
      reporter.warn(base::concat("the next snapshot will add what ", newest.name, " lacks, unless ", kSettingsFile,
                                 " excludes it: ", some_of(gap.taken)));
    }
  }
  transaction.commit();
  return adoption;
}

std::vector<SnapshotStage> accept(const Layout& layout, const std::string& only, bool as_standing, bool dry_run,
                                  Reporter& reporter) {
  Transaction transaction(layout, dry_run ? Transaction::Kind::dry_run : Transaction::Kind::writing, reporter);
  std::vector<SnapshotStage> stages = read_stages(layout, only);
  for (const SnapshotStage& before : stages) {
    SnapshotStage stage = before;
    stage.record.accepted.clear();
    stage.record.standing.clear();
    for (const Patch& patch : before.patches()) {
      stage.record.accepted[patch.path] = patch.after;
      if (as_standing || before.record.standing.contains(patch.path)) stage.record.standing.insert(patch.path);
    }
    if (stage.record == before.record) continue;
    record_conversions(stage);
    transaction.replace_file(joined(stage.name, kRecordFile), stage.record.text());
  }
  transaction.commit();
  return stages;
}

}  // namespace anyccl::release::snapshot
