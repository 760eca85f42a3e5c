// Works out what each commit of a range would be tested with, without downloading any build.
#pragma once

#include <variant>

#include "release/bisect/builds/finder.hpp"
#include "release/bisect/builds/scope.hpp"

namespace anyccl::release::bisect {

// Describes how one commit's installation is put together: from the base, the commit's own build, and any commands.
struct InstallPlan {
  Build own;  // The commit's own build, with only the parts that the test needs.
  bool is_built_here = false;
  BuildParts base = {};
  // If the base is not made of artifacts, the files that these parts have are removed from it.
  BuildParts stale = {};
  bool is_rebuilt = false;
  Names replaced = {};
  Names downstream = {};
};

class Catalog {
 public:
  // Looks up the builds of the range's ends, which show what a complete build holds.
  Catalog(const BuildSettings& settings, const Range& range, Reporter& reporter);

  const TestScope& scope() const { return scope_; }
  const std::optional<Build>& base() const { return base_; }
  // Throws BuildUnavailable if the commit has no usable build. Several threads may call this.
  const InstallPlan& install_plan(size_t position);
  // Throws if no commit of the range has a build.
  void expect_builds() const;
  // Returns a message for each component under test that neither the builds nor the base contain.
  Names missing_components() const;

 private:
  void find_ends();
  void replace_unfinished_ends();
  std::optional<size_t> find_end(size_t from, size_t to);
  InstallPlan look_up(size_t position);
  InstallPlan compose(const Build& build, bool is_built_here = false) const;

  const BuildSettings& settings_;
  const Range& range_;
  TestScope scope_;
  BuildFinder finder_;
  std::optional<Build> base_;
  std::vector<Build> ends_;       // The oldest and the newest complete build.
  Names expected_;                // The parts that both ends have.
  Names expected_of_unfinished_;  // The further parts that a run which did not succeed must have.
  std::mutex mutex_;
  std::map<size_t, std::variant<InstallPlan, Gap>> known_;
};

}  // namespace anyccl::release::bisect
