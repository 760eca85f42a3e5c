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

// What a build file says, apart from its layout, the way that its labels lead to the stage, and that stage's -I.
Names gist_of(std::string text, const std::vector<LabelEditor>& editors, const std::string& stage) {
  for (const LabelEditor& editor : editors) editor.point_labels(text);
  Names gist;
  for (const Token& token : tokens_of(text)) {
    if (token.text != "," && !is_include_flag_of(stage, token.text)) gist.emplace_back(token.text);
  }
  return gist;
}

// Makes the record that of the commit's files, so that all else shows as a patch.
void recover_patches(const Site& site, const Settings& settings, const std::string& commit, Stage& stage) {
  const ScratchFolder scratch;
  Listing files =
      copy_from_commit(site.clone(), commit, settings.source, selection_of(site, settings, {}), scratch.path());
  const Listing untouched = files;
  stage.record.named = apply_rules(site, settings, stage.name, scratch.path(), files).named;
  std::vector<LabelEditor> editors;
  for (const Rule& rule : settings.rules) {
    if (const LabelRule* const labels = std::get_if<LabelRule>(&rule.edit))
      editors.emplace_back(site, settings, *labels, stage.name);
  }
  const StageRenamer rotation(site, stage.record, kStable, stage.name);
  for (auto& [path, version] : files) {
    const std::optional<Version> there = version_in(stage.files, path);
    if (!there || there == version || there->mode != version.mode) continue;
    const auto gist_at = [&, mode = version.mode, &name = path](const fs::path& file) {
      std::string text = read_content(file, mode);
      rotation.rename_in(name, text);
      return is_starlark_file(name) ? gist_of(text, editors, stage.name) : Names{text};
    };
    const Names gist = gist_at(stage.file(path));
    const Names expected = gist_at(scratch.path() / path);
    if (there == untouched.at(path) || gist == expected) {
      version = *there;
    } else if (is_starlark_file(path) && are_edits_of_script(expected, gist)) {
      stage.record.accepted[path] = there;
      stage.record.standing.insert(path);
    }
  }
  // Again, since the record decides which ignored files and converted line ends belong to it.
  stage.record.files = files;
  stage = scan_stage(site, stage.name, stage.record);
}

Stage adopt_stage(const Site& site, Settings settings, const std::string& name, Reporter& reporter) {
  // The script has had two layouts.
  if (!fs::is_directory(site.root / name / settings.destination))
    settings.destination = destination_for(site.root / name, settings.source);
  if (settings.destination.empty())
    refuse("cannot tell where ", site.shown(name), " has ", settings.source, "; give --destination");
  Record record;
  record.commit = read_metadata(site.root / name).commit;
  record.source = settings.source;
  record.destination = settings.destination;
  Stage stage = scan_stage(site, name, record);
  try {
    const std::optional<std::string> commit = commit_of_stage(site, name);
    if (!commit)
      refuse(record.commit == kUnknown ? "it names no commit"
                                       : "its commit " + record.commit + " is not in this repository");
    recover_patches(site, settings, *commit, stage);
  } catch (const Refusal& refusal) {
    reporter.warn("the hand patches of " + name +
                  " are unknown, so its files are recorded as they are: " + refusal.what());
    stage.record.knows_patches = false;
    stage.record.files = stage.files;
  }
  for (const Patch& patch : name == kLastStable ? stage.patches() : std::vector<Patch>())
    stage.record.carried[patch.path] = patch.after;
  note_conversions(stage);
  return stage;
}

}  // namespace

Adoption adopt(const Site& site, const LayoutFlags& flags, bool dry_run, Reporter& reporter) {
  Transaction transaction(site, dry_run ? Transaction::Kind::rehearsal : Transaction::Kind::writing, reporter);
  Names names = kStages;
  std::erase_if(names, [&](const std::string& name) { return !has_stage(site, name); });
  if (names.empty()) refuse(site.shown(), " has no stable or last-stable to adopt");
  Adoption adoption;
  adoption.wrote_settings = !fs::exists(site.root / kSettingsFile);
  adoption.settings =
      adoption.wrote_settings ? infer_settings(site, flags, names) : settings_in_force(site, flags, "", {});
  if (adoption.wrote_settings) transaction.replace_file(kSettingsFile, adoption.settings.text());
  for (const std::string& name : names) {
    if (is_adopted(site, name)) continue;
    const Stage& stage = adoption.stages.emplace_back(adopt_stage(site, adoption.settings, name, reporter));
    if (!stage.has_metadata) transaction.replace_file(joined(name, kMetadataFile), stage.metadata.text());
    if (!fs::exists(stage.folder / kAttributesFile))
      transaction.replace_file(joined(name, kAttributesFile), kAttributes);
    transaction.replace_file(joined(name, kRecordFile), stage.record.text());
  }
  transaction.commit();
  return adoption;
}

std::vector<Stage> accept(const Site& site, const std::string& only, bool as_standing, bool dry_run,
                          Reporter& reporter) {
  Transaction transaction(site, dry_run ? Transaction::Kind::rehearsal : Transaction::Kind::writing, reporter);
  std::vector<Stage> stages = read_stages(site, only);
  for (const Stage& before : stages) {
    Stage stage = before;
    stage.record.accepted.clear();
    stage.record.standing.clear();
    for (const Patch& patch : before.patches()) {
      stage.record.accepted[patch.path] = patch.after;
      if (as_standing || before.record.standing.contains(patch.path)) stage.record.standing.insert(patch.path);
    }
    if (stage.record == before.record) continue;
    note_conversions(stage);
    transaction.replace_file(joined(stage.name, kRecordFile), stage.record.text());
  }
  transaction.commit();
  return stages;
}

}  // namespace anyccl::release::snapshot
