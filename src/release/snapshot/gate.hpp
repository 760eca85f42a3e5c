#pragma once

#include "release/snapshot/settings.hpp"
#include "release/snapshot/stage.hpp"
#include "release/support/reporter.hpp"

namespace anyccl::release::snapshot {

// Runs the gate for each variant, in a view of the repository that has the candidates in place of their stages. The
// last candidate is the one under test. Throws if the gate fails. `lock` stays held until the gate's processes are
// gone.
void run_gate(const Layout& layout, const SnapshotSettings& settings,
              const std::vector<const SnapshotStage*>& candidates, int lock, Reporter& reporter);

}  // namespace anyccl::release::snapshot
