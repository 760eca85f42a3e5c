// A preview of what a search would find and fetch, for `anyccl bisect plan`.
#pragma once

#include "release/bisect/builds/catalog.hpp"

namespace anyccl::release::bisect {

struct SearchPlan {
  struct BuildContents {
    std::string location;
    std::string run;
    Names artifacts;
    Names archives;  // The archives that would be fetched. `bytes` is their total size.
    uint64_t bytes = 0;
  };

  struct Entry {
    BuildContents contents;
    std::optional<Gap> gap;
    bool is_built_here = false;
  };

  struct Component {
    std::string name;
    std::string artifact;
    std::string source;  // One of "builds", "base", "rebuild", "missing" and "unknown".
  };

  Range range;
  std::vector<Entry> commits = {};
  std::optional<BuildContents> base = {};  // The parts of the base that the newest build does not replace.
  std::vector<Component> components = {};
  Names families = {};
  Names downstream = {};
  size_t runs = 0;  // The most runs that a plain search needs. `bytes` is the size of their builds and the base.
  uint64_t bytes = 0;
  Names problems = {};  // The reasons, if any, why a search could not start.
};

SearchPlan make_plan(const BisectSettings& settings, Reporter& reporter);

}  // namespace anyccl::release::bisect
