#pragma once

#include "release/support/reporter.hpp"
#include "release/snapshot/settings.hpp"
#include "release/snapshot/stage.hpp"

namespace anyccl::release::snapshot {

// Runs the gate for each variant, in a view of the repository that has the candidates in place of their stages. The
// last candidate is the one under test. Refuses if it fails. `lock` stays held until the gate's processes are gone.
void pass_gate(const Site& site, const Settings& settings, const std::vector<const Stage*>& candidates, int lock,
               Reporter& reporter);

}  // namespace anyccl::release::snapshot
