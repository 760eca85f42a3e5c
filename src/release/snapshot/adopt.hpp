// The commands that record what is in the stages, without changing the stages' files.
#pragma once

#include "release/snapshot/setup.hpp"
#include "release/snapshot/stage.hpp"
#include "release/support/reporter.hpp"

namespace anyccl::release::snapshot {

struct Adoption {
  SnapshotSettings settings;
  bool wrote_settings = false;
  std::vector<SnapshotStage> stages;  // The stages that had no record before.
  Names left_out;                     // The top-level entries of the source that no include names.
};

// Takes over stages that another tool has written.
Adoption adopt(const Layout& layout, const PathFlags& flags, bool dry_run, Reporter& reporter);

// Records the present hand patches as accepted, so that they no longer count as drift. Returns the stages as they were
// before. `only` is the name of one stage, or empty for all.
std::vector<SnapshotStage> accept(const Layout& layout, const std::string& only, bool as_standing, bool dry_run,
                                  Reporter& reporter);

}  // namespace anyccl::release::snapshot
