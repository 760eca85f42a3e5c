#include "release/snapshot/patches.hpp"

#include "release/files/folders.hpp"
#include "release/process/capture.hpp"
#include "release/snapshot/originals.hpp"

namespace anyccl::release::snapshot {
namespace {

// Does a three-way merge. Returns nothing if the changes overlap, or the content is binary.
std::optional<std::string> merge_texts(const std::string& original, const std::string& patched,
                                       const std::string& newer) {
  const ScratchFolder scratch;
  const auto has_crlf = [](const std::string& text) { return text.find("\r\n") != std::string::npos; };
  // A checkout may have converted the line ends of the patched file.
  const bool was_converted = has_crlf(patched) && !has_crlf(original);
  write_content(scratch.path() / "original", FileMode::file, original);
  write_content(scratch.path() / "patched", FileMode::file,
                was_converted ? base::replace_all(patched, "\r\n", "\n") : patched);
  write_content(scratch.path() / "newer", FileMode::file, newer);
  Captured result =
      capture(git::git_command({"-C", scratch.path(), "merge-file", "--stdout", "newer", "original", "patched"}));
  return result.wait_status == 0 ? std::optional(std::move(result.output)) : std::nullopt;
}

// Returns whether a file or a link is where `path` needs a folder, or a folder is at `path` itself.
bool is_obstructed(const FileListing& files, const std::string& path) {
  for (auto folder = folder_of(path); !folder.empty(); folder = folder_of(folder)) {
    if (files.contains(std::string(folder))) return true;
  }
  const auto next = files.lower_bound(path + "/");
  return next != files.end() && next->first.starts_with(path + "/");
}

class PatchCarrier {
 public:
  PatchCarrier(const SnapshotStage& old, SnapshotStage& candidate, std::map<std::string, std::string> originals,
               bool reapply)
      : old_(old), candidate_(candidate), originals_(std::move(originals)), reapply_(reapply) {}

  PatchOutcome carry(const Patch& patch) {
    const std::optional<FileVersion> newer = version_in(candidate_.files, patch.path);
    if (newer == patch.after) return PatchOutcome::contained;
    if (!patch.after) return newer == patch.before ? remove(patch) : PatchOutcome::conflicts;
    const std::string patched = read_content(old_.file(patch.path), patch.after->mode);
    if (newer == patch.before)
      return is_obstructed(candidate_.files, patch.path) ? PatchOutcome::conflicts
                                                         : write(patch, patch.after->mode, patched);
    if (!newer || !patch.before) return PatchOutcome::conflicts;
    if (newer->mode == FileMode::link || patch.before->mode == FileMode::link || patch.after->mode == FileMode::link)
      return PatchOutcome::conflicts;

    const FileMode mode = patch.after->mode != patch.before->mode ? patch.after->mode : newer->mode;
    std::optional<std::string> merged = read_content(candidate_.file(patch.path), newer->mode);
    if (newer->id == patch.before->id) {
      merged = patched;
    } else if (patch.after->id != patch.before->id && patch.after->id != newer->id) {
      merged =
          originals_.contains(patch.path) ? merge_texts(originals_.at(patch.path), patched, *merged) : std::nullopt;
    }
    if (!merged) return PatchOutcome::conflicts;
    return FileVersion{mode, id_of(*merged)} == newer ? PatchOutcome::contained : write(patch, mode, *merged);
  }

 private:
  PatchOutcome remove(const Patch& patch) {
    if (!reapply_ && !patch.is_standing) return PatchOutcome::would_apply;
    fs::remove(candidate_.file(patch.path));
    for (auto folder = folder_of(patch.path); !folder.empty(); folder = folder_of(folder))
      rmdir((candidate_.content_folder() / folder).c_str());
    candidate_.files.erase(patch.path);
    return reapplied(patch);
  }

  PatchOutcome write(const Patch& patch, FileMode mode, const std::string& content) {
    if (!reapply_ && !patch.is_standing) return PatchOutcome::would_apply;
    make_folders(candidate_.content_folder(), {patch.path});
    candidate_.files[patch.path] = write_content(candidate_.file(patch.path), mode, content);
    return reapplied(patch);
  }

  PatchOutcome reapplied(const Patch& patch) {
    if (patch.is_accepted) candidate_.record.accepted[patch.path] = version_in(candidate_.files, patch.path);
    if (patch.is_standing) candidate_.record.standing.insert(patch.path);
    return PatchOutcome::reapplied;
  }

  const SnapshotStage& old_;
  SnapshotStage& candidate_;
  std::map<std::string, std::string> originals_;
  bool reapply_;
};

std::string diff_of(const SnapshotStage& stage, const Patch& patch, const std::string& original) {
  const ScratchFolder scratch;
  const std::string path = joined(stage.record.source, patch.path);
  const auto side = [&](const std::string& name, const std::optional<FileVersion>& version,
                        const std::string& content) {
    if (!version) return std::string("/dev/null");
    make_folders(scratch.path(), {joined(name, path)});
    write_content(scratch.path() / name / path, version->mode, content);
    return joined(name, path);
  };
  const std::string before = side("a", patch.before, original);
  const std::string after =
      side("b", patch.after, patch.after ? read_content(stage.file(patch.path), patch.after->mode) : "");
  base::Command command = git::git_command({"-C", scratch.path(), "diff", "--no-index", "--no-prefix", "--no-ext-diff",
                                            "--no-textconv", "--no-color", "--binary", "--", before, after});
  command.environment["GIT_CEILING_DIRECTORIES"] = scratch.path().parent_path();
  const Captured result = capture(command);
  if (base::shell_status(result.wait_status) > 1) throw_error("git diff says: ", base::trim(result.errors));
  return result.output;
}

}  // namespace

std::vector<std::optional<std::string>> diffs_of(const Layout& layout, const SnapshotSettings& settings,
                                                 const SnapshotStage& stage, const std::vector<Patch>& patches) {
  auto originals = find_originals(layout, settings, stage, patches);
  std::vector<std::optional<std::string>> diffs;
  for (const Patch& patch : patches) {
    if (patch.kind() == "mode")
      originals[patch.path] = read_content(stage.file(patch.path), patch.after.value_or(FileVersion()).mode);
    const bool is_known = !patch.before || originals.contains(patch.path);
    diffs.push_back(is_known ? std::optional(diff_of(stage, patch, originals[patch.path])) : std::nullopt);
  }
  return diffs;
}

std::vector<PatchOutcome> carry_patches(const Layout& layout, const SnapshotSettings& settings,
                                        const SnapshotStage& old, const std::vector<Patch>& patches,
                                        SnapshotStage& candidate, bool reapply) {
  std::vector<Patch> to_merge = patches;
  std::erase_if(to_merge, [&](const Patch& patch) {
    const std::optional<FileVersion> newer = version_in(candidate.files, patch.path);
    return !patch.after || !newer || newer == patch.before || newer == patch.after;
  });
  PatchCarrier carrier(old, candidate, find_originals(layout, settings, old, to_merge), reapply);
  std::vector<PatchOutcome> outcomes(patches.size());
  // Apply removals first, because a patch may have replaced a file with a folder.
  for (const bool removals : {true, false}) {
    for (size_t i = 0; i < patches.size(); ++i) {
      if (patches[i].after.has_value() != removals) outcomes[i] = carrier.carry(patches[i]);
    }
  }
  return outcomes;
}

}  // namespace anyccl::release::snapshot
