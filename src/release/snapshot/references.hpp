// What a snapshot would take from the live source tree, and so has not frozen.
#pragma once

#include "release/snapshot/settings.hpp"
#include "release/snapshot/stage.hpp"

namespace anyccl::release::snapshot {

struct Reference {
  std::string path;  // Below the destination.
  size_t line = 0;   // None for a link.
  std::string target;
  bool is_live = true;  // Or else it leads to nothing, since the snapshot lacks that or lies elsewhere.
};

// In links, #include lines and build files. The stage is taken to lie in its final place.
std::vector<Reference> find_live_references(const Site& site, const Settings& settings, const Stage& stage);

}  // namespace anyccl::release::snapshot
