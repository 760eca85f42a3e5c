// The commands that record what is in the stages, and leave their files alone.
#pragma once

#include "release/support/reporter.hpp"
#include "release/snapshot/setup.hpp"
#include "release/snapshot/stage.hpp"

namespace anyccl::release::snapshot {

struct Adoption {
  Settings settings;
  bool wrote_settings = false;
  std::vector<Stage> stages;  // Those that had no record.
};

// Takes over stages that something else has written.
Adoption adopt(const Site& site, const LayoutFlags& flags, bool dry_run, Reporter& reporter);

// Makes the present patches no drift. Returns the stages as they were. `only` is a stage, or empty.
std::vector<Stage> accept(const Site& site, const std::string& only, bool as_standing, bool dry_run,
                          Reporter& reporter);

}  // namespace anyccl::release::snapshot
