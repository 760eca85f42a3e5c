#include "release/snapshot/candidate.hpp"

#include "release/files/folders.hpp"
#include "release/snapshot/checkout.hpp"
#include "release/snapshot/mentions.hpp"
#include "release/snapshot/originals.hpp"
#include "release/snapshot/rewrite.hpp"
#include "release/snapshot/sources.hpp"
#include "release/support/parallel.hpp"

namespace anyccl::release::snapshot {
namespace {

void keep_foreign_entry(const SnapshotStage& old, const TreeEntry& entry, const SnapshotStage& candidate) {
  const fs::path to = candidate.folder / entry.path;
  // Check every parent, so that nothing is written through a symbolic link of the candidate.
  for (std::string_view path = entry.path; !path.empty(); path = folder_of(path)) {
    const std::optional<TreeEntry> there = find_entry(candidate.folder, std::string(path));
    if (!there || (there->is_folder() && (path != entry.path || entry.is_folder()))) continue;
    if (entry.is_folder()) return;
    throw_error((old.folder / entry.path).string(),
                " is not of the snapshot, and is in the way of the new one; move it away");
  }
  make_folder(entry.is_folder() ? to : to.parent_path());
  if (!entry.is_folder() && link((old.folder / entry.path).c_str(), to.c_str()) != 0) copy_entry(old.folder, entry, to);
}

}  // namespace

Origin Origin::of_commit(const Layout& layout, const std::string& revision) {
  const std::string id = layout.clone().resolve(revision);
  const Names fields =
      base::split(layout.clone().run({"rev-list", "--no-walk", "--encoding=UTF-8", "--date=format:%Y-%m-%d %H:%M %z",
                                      "--format=%x00%cd%x00%B", id, "--"}),
                  '\0');
  return {Metadata::of_commit(id, fields.at(1), fields.at(2).substr(0, fields.at(2).find('\n')))};
}

FileSelection selection_of(const Layout& layout, const SnapshotSettings& settings, const fs::path& source_folder) {
  if (!source_folder.empty() && lies_within(layout.root, source_folder))
    return {settings.include, settings.exclude, path_from(source_folder, layout.root)};
  return {settings.include, settings.exclude,
          layout.root_path ? below(settings.source, *layout.root_path) : std::nullopt};
}

SnapshotStage freeze(const Layout& layout, const SnapshotSettings& settings, const Origin& origin,
                     const std::string& name, const fs::path& folder) {
  SnapshotStage stage{name, folder, {}, origin.metadata};
  stage.record.commit = origin.metadata.commit;
  stage.record.source = settings.source;
  stage.record.destination = settings.destination;
  const FileSelection selection = selection_of(layout, settings, origin.folder);
  stage.files = origin.folder.empty() ? copy_from_commit(layout.clone(), stage.record.commit, settings.source,
                                                         selection, stage.content_folder())
                                      : copy_from_folder(origin.folder, selection, stage.content_folder());
  for (const Glob& glob : settings.include) {
    if (std::ranges::none_of(stage.files, [&](const auto& file) { return glob.matches(file.first); }))
      throw_error(layout.shown(kSettingsFile), ": the include '", glob.text(), "' matches nothing in ",
                  settings.source);
  }
  if (stage.files.empty()) throw_error("no file of ", settings.source, " is left to take");
  const Rewriting rewriting = apply_rules(layout, settings, name, stage.content_folder(), stage.files);
  if (!rewriting.misses.empty()) throw_error(base::join(rewriting.misses, "; "));
  stage.record.named = rewriting.named;
  stage.record.files = stage.files;
  return stage;
}

SnapshotStage copy_as(const Layout& layout, const SnapshotSettings& settings, const SnapshotStage& original,
                      const std::string& name, const fs::path& folder) {
  SnapshotStage copy{name, folder, original.record, original.metadata};
  copy.files = original.files;
  copy.metadata.commit = original.record.commit;
  copy.metadata.rotated_from = name == kLastStable ? original.name : "";
  const StageRenamer renamer(layout, original.record, original.name, name);
  const Names paths = paths_of(copy.files);
  make_folders(copy.content_folder(), paths);
  for_each_in_parallel(paths.size(), [&](size_t i) {
    const std::string& path = paths[i];
    FileVersion& version = copy.files.at(path);
    std::optional<std::string> text = read_if_text(original.file(path), version.mode);
    if (!text) {
      copy_content(original.file(path), copy.file(path), version.mode);
    } else if (renamer.rename_in(path, *text)) {
      const bool is_patched = version_in(original.record.files, path) != version;
      version = write_content(copy.file(path), version.mode, *text);
      if (!is_patched) copy.record.files.at(path) = version;
    } else {
      write_content(copy.file(path), version.mode, *text);
    }
  });

  const std::vector<Patch> patches = original.patches();
  for (auto& [path, content] : find_originals(layout, settings, original, patches)) {
    if (renamer.rename_in(path, content)) copy.record.files.at(path).id = id_of(content);
  }
  copy.record.accepted.clear();
  copy.record.carried.clear();
  for (const Patch& patch : patches) {
    if (patch.is_accepted) copy.record.accepted[patch.path] = version_in(copy.files, patch.path);
    if (name == kLastStable) copy.record.carried[patch.path] = version_in(copy.files, patch.path);
  }
  return copy;
}

void inherit(const SnapshotStage& candidate, const SnapshotStage& old) {
  for (const TreeEntry& entry : old.foreign) keep_foreign_entry(old, entry, candidate);
  if (candidate.record.destination != old.record.destination) return;
  for_each_in_parallel(old.entries.size(), [&](size_t i) {
    const TreeEntry& entry = old.entries[i];
    const std::string path = below(old.record.destination, entry.path).value_or("");
    const std::optional<FileVersion> before = version_in(old.files, path);
    if (before && before == version_in(candidate.files, path)) set_time(candidate.file(path), entry.modified);
  });
}

void write_own_files(const SnapshotStage& candidate, const std::optional<SnapshotStage>& old) {
  // An existing .gitattributes is kept, because people may have added lines of their own.
  const bool has_attributes = old && fs::is_regular_file(old->folder / kAttributesFile);
  write_content(candidate.folder / kAttributesFile, FileMode::file,
                has_attributes ? read_content(old->folder / kAttributesFile, FileMode::file) : kAttributes);
  write_content(candidate.folder / kMetadataFile, FileMode::file, candidate.metadata.text());
  write_content(candidate.folder / kRecordFile, FileMode::file, candidate.record.text());
}

}  // namespace anyccl::release::snapshot
