#include "cli/release/snapshot/arguments.hpp"
#include "cli/release/json_report.hpp"

#include <sys/stat.h>

namespace anyccl::cli {

namespace snapshot = release::snapshot;

std::vector<Flag> LayoutArguments::flags() {
  return {{"--snapshots-root", "DIR", "The folder that has stable and last-stable", &snapshots_root, true},
          {"--repo-root", "DIR", "The repository (default: the one around the snapshots)", &repo_root},
          {"--json", "", "Print JSON", &json}};
}

snapshot::Layout LayoutArguments::layout() const {
  if (snapshots_root.empty()) throw UsageError("--snapshots-root is empty");
  // Fix the umask, so that a snapshot has the commit's permissions whoever creates it.
  umask(022);
  return {snapshots_root, repo_root};
}

std::string stage_named(const std::string& given) {
  if (!given.empty() && !release::has(snapshot::kStages, given))
    throw UsageError("--stage takes stable or last-stable, not '" + given + "'");
  return given;
}

std::string commit_text(const snapshot::Metadata& metadata) {
  if (metadata.commit == snapshot::kUnknown) return "an unknown commit";
  const bool is_described = metadata.commit_description != snapshot::kUnknown;
  return release::git::short_id(metadata.commit) + (is_described ? " (" + metadata.commit_description + ")" : "");
}

Json stage_members(const std::string& stage, const snapshot::Metadata& metadata) {
  const auto if_known = [](const std::string& text) {
    return text == snapshot::kUnknown ? Json() : text_or_null(text);
  };
  return {{"stage", stage},
          {"commit", if_known(metadata.commit)},
          {"commit_date", if_known(metadata.commit_date)},
          {"commit_description", if_known(metadata.commit_description)},
          {"snapshot_created", if_known(metadata.snapshot_created)},
          {"created_by", if_known(metadata.created_by)},
          {"rotated_from", if_known(metadata.rotated_from)}};
}

Json patch_members(const snapshot::Patch& patch) {
  return {
      {"path", patch.path}, {"kind", patch.kind()}, {"accepted", patch.is_accepted}, {"standing", patch.is_standing}};
}

Json patches_json(const snapshot::SnapshotStage& stage) {
  std::vector<Json> patches;
  for (const snapshot::Patch& patch : stage.patches()) patches.push_back(patch_members(patch));
  return patches;
}

std::string patch_line(const snapshot::SnapshotStage& stage, const snapshot::Patch& patch) {
  return base::concat(stage.name, ": ", patch.kind() == "mode" ? "mode changed" : patch.kind(), " ",
                      snapshot::joined(stage.record.destination, patch.path),
                      patch.is_standing   ? " (standing)"
                      : patch.is_accepted ? " (accepted)"
                                          : "");
}

}  // namespace anyccl::cli
