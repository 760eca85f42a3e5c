// What the snapshot commands share.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "cli/release/commands.hpp"
#include "release/snapshot/stage.hpp"

namespace anyccl::cli {

struct SiteArguments {
  std::vector<Flag> flags();
  release::snapshot::Site site() const;

  std::string snapshots_root;
  std::string repo_root;
  bool json = false;
};

// Empty stays empty.
std::string stage_named(const std::string& given);
// "1a2b3c4d5e (its subject)".
std::string commit_text(const release::snapshot::Metadata& metadata);
nlohmann::ordered_json stage_members(const std::string& stage, const release::snapshot::Metadata& metadata);
nlohmann::ordered_json patch_members(const release::snapshot::Patch& patch);
nlohmann::ordered_json patches_json(const release::snapshot::Stage& stage);
// "stable: modified src/ring.cc".
std::string patch_line(const release::snapshot::Stage& stage, const release::snapshot::Patch& patch);

}  // namespace anyccl::cli
