// What the snapshot commands share.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "cli/release/commands.hpp"
#include "release/snapshot/stage.hpp"

namespace anyccl::cli {

struct LayoutArguments {
  std::vector<Flag> flags();
  release::snapshot::Layout layout() const;

  std::string snapshots_root;
  std::string repo_root;
  bool json = false;
};

// Checks the value of --stage, which may be empty.
std::string stage_named(const std::string& given);
// Returns a text such as "1a2b3c4d5e (its subject)".
std::string commit_text(const release::snapshot::Metadata& metadata);
nlohmann::ordered_json stage_members(const std::string& stage, const release::snapshot::Metadata& metadata);
nlohmann::ordered_json patch_members(const release::snapshot::Patch& patch);
nlohmann::ordered_json patches_json(const release::snapshot::SnapshotStage& stage);
// Returns a line such as "stable: modified src/ring.cc".
std::string patch_line(const release::snapshot::SnapshotStage& stage, const release::snapshot::Patch& patch);

}  // namespace anyccl::cli
