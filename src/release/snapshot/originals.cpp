#include "release/snapshot/originals.hpp"

#include "release/files/folders.hpp"
#include "release/snapshot/mentions.hpp"
#include "release/snapshot/rewrite.hpp"
#include "release/snapshot/sources.hpp"

namespace anyccl::release::snapshot {
namespace {

using Contents = std::map<std::string, std::string>;

// Derives `paths` again from the commit, assuming that the stage was first created as `made_as`, and adds those that
// match their recorded hash.
void derive_again(const Layout& layout, const SnapshotSettings& settings, const SnapshotStage& stage,
                  const std::string& commit, const std::string& made_as, const Names& paths, Contents& originals) {
  const ScratchFolder scratch;
  FileListing files = copy_from_commit(layout.clone(), commit, stage.record.source, {}, scratch.path(), &paths);
  const StageRenamer renamer(layout, stage.record, made_as, stage.name);
  const auto keep_what_fits = [&] {
    for (const auto& [path, version] : files) {
      std::string content = read_content(scratch.path() / path, version.mode);
      if (made_as != stage.name) renamer.rename_in(path, content);
      if (id_of(content) == stage.record.files.at(path).id) originals[path] = std::move(content);
    }
  };
  keep_what_fits();
  apply_rules(layout, settings, made_as, scratch.path(), files);
  keep_what_fits();
}

}  // namespace

Contents find_originals(const Layout& layout, const SnapshotSettings& settings, const SnapshotStage& stage,
                        const std::vector<Patch>& patches) {
  Contents originals;
  if (!layout.repository) return originals;
  Names missing;
  for (const Patch& patch : patches) {
    if (!patch.before) continue;
    try {
      originals[patch.path] = layout.repository->run({"cat-file", "blob", patch.before->id});
    } catch (const ReleaseError&) {
      missing.push_back(patch.path);
    }
  }
  const std::optional<std::string> commit =
      missing.empty() ? std::nullopt : layout.repository->find_commit(stage.record.commit);
  for (const std::string& made_as : kStages) {
    std::erase_if(missing, [&](const std::string& path) { return originals.contains(path); });
    if (!commit || missing.empty()) break;
    try {
      derive_again(layout, settings, stage, *commit, made_as, missing, originals);
    } catch (const ReleaseError&) {
      break;  // A submodule or an LFS file is missing.
    }
  }
  return originals;
}

}  // namespace anyccl::release::snapshot
