// The commands that replace stages.
#pragma once

#include "release/support/reporter.hpp"
#include "release/snapshot/references.hpp"
#include "release/snapshot/setup.hpp"

namespace anyccl::release::snapshot {

struct ChangeOptions {
  bool dry_run = false;
  bool reapply_patches = false;
  bool discard_patches = false;     // With both, those that do not merge.
  std::optional<std::string> gate;  // In place of snapshot.toml's; empty for none.
};

struct CreateRequest {
  std::string stage;
  std::string commit;  // With `from_dir`, only a name to record.
  std::string from_dir;
  bool rotate = false;
  LayoutFlags layout;
};

struct StageChange {
  std::string stage;
  Metadata metadata;
  std::string previous_commit;  // Empty if there was no such stage.
  bool is_changed = false;
  size_t files = 0;
  size_t added = 0;
  size_t modified = 0;
  size_t removed = 0;
  // The patches of the stage that was replaced.
  Names contained = {};
  Names reapplied = {};
  Names discarded = {};
  std::vector<Reference> references = {};
};

struct Outcome {
  std::vector<StageChange> stages;
  bool wrote_settings = false;
};

Outcome create(const Site& site, const CreateRequest& request, const ChangeOptions& options, Reporter& reporter);
// A rotation or a rollback: `to` becomes a copy of the other stage.
Outcome copy_stage_to(const Site& site, const std::string& to, const ChangeOptions& options, Reporter& reporter);

}  // namespace anyccl::release::snapshot
