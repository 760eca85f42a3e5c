// What a search would find and fetch.
#pragma once

#include "release/bisect/builds/catalog.hpp"

namespace anyccl::release::bisect {

struct Plan {
  struct Holding {
    std::string location;
    std::string run;
    Names artifacts;
    Names archives;  // Those that would be fetched, and their size.
    uint64_t bytes = 0;
  };

  struct Entry {
    Holding holding;
    std::optional<Gap> gap;
    bool is_built_here = false;
  };

  struct Component {
    std::string name;
    std::string artifact;
    std::string source;  // builds, base, rebuild, missing or unknown.
  };

  Range range;
  std::vector<Entry> commits = {};
  std::optional<Holding> base = {};  // What is left of it under the newest build.
  std::vector<Component> components = {};
  Names families = {};
  Names downstream = {};
  size_t runs = 0;  // Of a plain search, at most; and the size of their builds, with the base.
  uint64_t bytes = 0;
  Names problems = {};  // What would keep a search from starting.
};

Plan make_plan(const Settings& settings, Reporter& reporter);

}  // namespace anyccl::release::bisect
