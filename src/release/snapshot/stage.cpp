#include "release/snapshot/stage.hpp"

#include "release/input/text_file.hpp"
#include "release/snapshot/checkout.hpp"
#include "release/support/error.hpp"
#include "release/support/parallel.hpp"

namespace anyccl::release::snapshot {
namespace {

bool has_change(const PatchedFiles& changes, const Patch& patch) {
  const auto found = changes.find(patch.path);
  return found != changes.end() && found->second == patch.after;
}

// Returns whether a folder is one that none of the snapshot's files needs.
bool is_foreign_folder(const SnapshotStage& stage, const std::string& folder) {
  const std::optional<std::string> path = below(stage.record.destination, folder);
  if (!path || path->empty()) return !below(folder, stage.record.destination);
  const auto has_below = [&](const FileListing& files) {
    const auto next = files.lower_bound(*path + "/");
    return next != files.end() && next->first.starts_with(*path + "/");
  };
  return !has_below(stage.record.files) && !has_below(stage.files);
}

}  // namespace

std::string Patch::kind() const {
  return !before ? "added" : !after ? "removed" : before->id == after->id ? "mode" : "modified";
}

std::vector<Patch> SnapshotStage::patches() const {
  std::vector<Patch> patches;
  for (const auto& [path, version] : record.files) {
    const auto now = files.find(path);
    if (now == files.end() || now->second != version) patches.push_back({path, version, version_in(files, path)});
  }
  for (const auto& [path, version] : files) {
    if (!record.files.contains(path)) patches.push_back({path, std::nullopt, version});
  }
  for (Patch& patch : patches) {
    patch.is_accepted = has_change(record.accepted, patch);
    patch.is_standing = patch.is_accepted && record.standing.contains(patch.path);
    patch.is_carried = has_change(record.carried, patch);
  }
  std::ranges::sort(patches, {}, &Patch::path);
  return patches;
}

std::string SnapshotStage::fault() const {
  if (!has_metadata) return kMetadataFile + " is missing";
  if (metadata.commit != record.commit)
    return kMetadataFile + " names the commit " + metadata.commit + ", but the hashes are those of " + record.commit;
  for (const auto& [path, version] : record.accepted) {
    if (version_in(files, path) == version_in(record.files, path)) return "the accepted patch to " + path + " is gone";
  }
  const bool lacks_stable = !metadata.rotated_from.empty() && name == kLastStable &&
                            !fs::exists(folder.parent_path() / kStable / kRecordFile);
  return lacks_stable ? "the stable that it was rotated from is gone" : "";
}

bool has_stage(const Layout& layout, const std::string& name) {
  const fs::file_status status = fs::symlink_status(layout.root / name);
  if (fs::exists(status) && !fs::is_directory(status))
    throw_error(layout.shown(name), " is not a folder; move it away");
  return fs::exists(status) && !fs::is_empty(layout.root / name);
}

bool is_adopted(const Layout& layout, const std::string& name) { return fs::exists(layout.root / name / kRecordFile); }

StageRecord read_record(const Layout& layout, const std::string& name) {
  return StageRecord::parse(OpenFile(layout.root / name / kRecordFile).content(),
                            layout.shown(joined(name, kRecordFile)));
}

Metadata read_metadata(const fs::path& stage_folder) {
  const fs::path path = stage_folder / kMetadataFile;
  return fs::exists(path) ? Metadata::parse(read_text_file(path)) : Metadata();
}

SnapshotStage scan_stage(const Layout& layout, const std::string& name, StageRecord record) {
  SnapshotStage stage{name, layout.root / name, std::move(record)};
  stage.has_metadata = fs::exists(stage.folder / kMetadataFile);
  stage.metadata = read_metadata(stage.folder);
  stage.entries = list_tree(stage.folder);
  std::optional<std::set<std::string>> ignored;
  const auto is_stray_file = [&](const TreeEntry& entry, const std::string& path) {
    if (stage.record.knows(path)) return false;
    if (!ignored) ignored = ignored_files(layout, name);
    return ignored->contains(entry.path) || !is_plain_path(path);
  };
  for (const TreeEntry& entry : stage.entries) {
    if (entry.is_folder() || has(kOwnFiles, entry.path)) continue;
    const std::optional<std::string> path = below(stage.record.destination, entry.path);
    const std::optional<FileMode> mode = mode_of(entry);
    if (path && mode && !is_stray_file(entry, *path)) {
      stage.files.emplace_hint(stage.files.end(), *path, FileVersion{*mode, ""});
    } else {
      stage.foreign.push_back(entry);
    }
  }
  for (const TreeEntry& entry : stage.entries) {
    if (entry.is_folder() && is_foreign_folder(stage, entry.path)) stage.foreign.push_back(entry);
  }
  std::vector<FileListing::value_type*> files;
  for (auto& file : stage.files) files.push_back(&file);
  const std::string folder = stage.content_folder().native() + "/";
  for_each_in_parallel(
      files.size(),
      [&](size_t i) { files[i]->second.id = id_of_file(folder + files[i]->first, files[i]->second.mode); }, 8);
  ignore_conversions(layout, stage);
  return stage;
}

std::optional<SnapshotStage> read_stage(const Layout& layout, const std::string& name) {
  if (!has_stage(layout, name)) return std::nullopt;
  if (!is_adopted(layout, name)) {
    throw_error(layout.shown(name), " has no ", kRecordFile,
                ", so anyccl did not write it; take it over with `anyccl snapshot adopt`");
  }
  return scan_stage(layout, name, read_record(layout, name));
}

std::vector<SnapshotStage> read_stages(const Layout& layout, const std::string& only) {
  std::vector<SnapshotStage> stages;
  for (const std::string& name : only.empty() ? kStages : Names{only}) {
    if (std::optional<SnapshotStage> stage = read_stage(layout, name)) stages.push_back(*std::move(stage));
  }
  if (stages.empty())
    throw_error(layout.shown(), " has no ", only.empty() ? "stable or last-stable" : only, " snapshot");
  return stages;
}

}  // namespace anyccl::release::snapshot
