// What a stage's patched files were before their patches.
#pragma once

#include "release/snapshot/settings.hpp"
#include "release/snapshot/stage.hpp"

namespace anyccl::release::snapshot {

// By path. It has those that the clone holds under their hash, and those that the source commit and today's rules give
// again. Neither needs to exist.
std::map<std::string, std::string> find_originals(const Site& site, const Settings& settings, const Stage& stage,
                                                  const std::vector<Patch>& patches);

}  // namespace anyccl::release::snapshot
