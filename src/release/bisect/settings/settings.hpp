// The settings of a search.
#pragma once

#include <filesystem>
#include <map>

#include "release/support/lists.hpp"

namespace anyccl::release::bisect {

// Each struct's fields() calls `use` with the name of a flag and its value. Journals store the values by those names.

struct RangeSettings {
  static void fields(auto& self, auto use) {
    use("repo", self.repository);
    use("good", self.good);
    use("bad", self.bad);
    use("submodule", self.submodule);
    use("versions", self.versions);
    use("find-fix", self.finds_fix);
    use("path", self.paths);
  }

  std::string repository;
  std::string good;
  std::string bad;
  std::string submodule;
  Names versions;
  bool finds_fix = false;
  Names paths;
};

struct BuildSettings {
  static void fields(auto& self, auto use) {
    use("store", self.store);
    use("github", self.github);
    use("workflow", self.workflow);
    use("actions-artifacts", self.actions_artifacts);
    use("build", self.build);
    use("base", self.base);
    use("rebuild", self.rebuild);
    use("platform", self.platform);
    use("amdgpu-families", self.families);
    use("component", self.components);
    use("include", self.includes);
    use("exclude", self.excludes);
    use("allow-incomplete", self.takes_incomplete);
    use("topology", self.topology);
    use("family-table", self.family_table);
    use("checkout", self.tests_in_checkout);
  }
  // With --checkout and no word on builds, the test makes what it needs from the source.
  bool has_no_builds() const {
    return tests_in_checkout && (store + github + workflow + actions_artifacts + build + base + rebuild).empty() &&
           components.empty();
  }

  std::string store;
  std::string github;
  std::string workflow;
  std::string actions_artifacts;
  std::string build;
  std::string base;
  std::string rebuild;
  std::string platform = "linux";
  Names families;
  Names components;
  Names includes;
  Names excludes;
  bool takes_incomplete = false;
  std::string topology;
  std::string family_table;
  bool tests_in_checkout = false;
};

struct TestSettings {
  static void fields(auto& self, auto use) {
    use("command", self.command);
    use("timeout", self.timeout);
    use("pattern", self.pattern);
    use("flaky", self.is_flaky);
    use("metric", self.metric);
  }
  bool is_noisy() const { return is_flaky || !metric.empty(); }
  bool is_by_hand() const { return command.empty(); }

  Names command;
  double timeout = 0;
  std::string pattern;
  bool is_flaky = false;
  std::string metric;
};

// These say how far a search goes. A search that is resumed with other limits keeps its results.
struct SearchLimits {
  static void fields(auto& self, auto use) {
    use("descend", self.descends);
    use("max-runs", self.most_runs);
    use("confidence", self.confidence);
  }
  bool operator==(const SearchLimits&) const = default;

  bool descends = false;
  int most_runs = 500;
  double confidence = 0.95;
};

struct BisectSettings {
  RangeSettings range;
  BuildSettings builds;
  TestSettings test;
  SearchLimits limits;
  std::string folder;  // The folder that relative paths start from.
};

// Returns the command-line flags for the settings that are not at their defaults.
Names flags_of(const RangeSettings& settings);
Names flags_of(const BuildSettings& settings);
// The flags for a test end with -- and its command.
Names flags_of(const TestSettings& settings);

// Returns the folder for bisections in the cache. The number in its name is the version of its layout.
std::filesystem::path bisect_folder();

}  // namespace anyccl::release::bisect
