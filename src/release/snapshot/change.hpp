// The commands that replace stages.
#pragma once

#include "release/snapshot/references.hpp"
#include "release/snapshot/setup.hpp"
#include "release/support/reporter.hpp"

namespace anyccl::release::snapshot {

struct ChangeOptions {
  bool dry_run = false;
  bool reapply_patches = false;
  bool discard_patches = false;     // With both options, only the patches that do not merge are discarded.
  std::optional<std::string> gate;  // Overrides the gate of snapshot.toml. An empty string means no gate.
};

struct CreateRequest {
  std::string stage;
  std::string commit;  // With `from_dir`, the commit is only recorded and is not read.
  std::string from_dir;
  bool rotate = false;
  PathFlags paths;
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
  // What has become of the patches of the stage that was replaced.
  Names contained = {};
  Names reapplied = {};
  Names discarded = {};
  std::vector<Reference> references = {};
};

struct ChangeReport {
  std::vector<StageChange> stages;
  bool wrote_settings = false;
};

ChangeReport create(const Layout& layout, const CreateRequest& request, const ChangeOptions& options,
                    Reporter& reporter);
// Rotates or rolls back, by making the stage `to` a copy of the other stage.
ChangeReport copy_stage_to(const Layout& layout, const std::string& to, const ChangeOptions& options,
                           Reporter& reporter);

}  // namespace anyccl::release::snapshot
