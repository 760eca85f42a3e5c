#pragma once

#include "release/bisect/builds/catalog.hpp"
#include "release/bisect/builds/environment.hpp"
#include "release/bisect/builds/layers.hpp"
#include "release/bisect/builds/source_folder.hpp"

namespace anyccl::release::bisect {

// What the tests and build commands of a search share: the folder for their logs, where their output is shown, and the
// journal's lock.
struct CommandContext {
  std::filesystem::path logs;
  std::function<void(std::string_view)> echo = {};
  int lock = -1;  // See LoggedRun::lock.
};

struct Installation {
  CachedTree tree;
  bool was_fetched = false;
  Environment environment = {};
  std::optional<SourceFolder> source = {};  // Holding it keeps other searches from checking out another commit there.
  std::string test_folder = {};             // Where the test starts, unless that is the working folder.
};

// Turns an install plan into a folder to test. Both fetch() and install() throw BuildUnavailable for a fault that
// affects only that commit.
class Installer {
 public:
  Installer(const BuildSettings& settings, const Range& range, const TestScope& scope, CommandContext context,
            Reporter& reporter);

  // Downloads and unpacks the parts, without running any command. Returns false if the commit's own parts were all in
  // the cache.
  bool fetch(const InstallPlan& install_plan);
  // With `with_source`, it also checks the commit out, if there is a clone.
  Installation install(const Commit& commit, const InstallPlan& install_plan, bool with_source);
  bool is_installed(const Commit& commit) const { return trees_.has(name_of(commit)); }
  // Makes --build and --rebuild run again for each commit of the range.
  void forget_what_was_built() const;
  // Removes the checkout, with the files that earlier builds and tests have left there.
  void erase_checkout() const;

 private:
  bool has_commands() const { return !settings_.build.empty() || !settings_.rebuild.empty(); }
  bool has_clone() const { return std::filesystem::path(range_.repository).is_absolute(); }
  std::string name_of(const Commit& commit) const;
  std::filesystem::path place_of_checkout() const;
  SourceFolder check_out(const Commit& commit) const;
  std::string key_of(const InstallPlan& install_plan);
  void assemble(const InstallPlan& install_plan, const std::filesystem::path& prefix, bool will_be_changed);
  void run_commands(const Commit& commit, const InstallPlan& install_plan, const std::filesystem::path& prefix);

  const BuildSettings& settings_;
  const Range& range_;
  const TestScope& scope_;
  CommandContext context_;
  Reporter& reporter_;
  TreeCache trees_;
  Layers layers_;
  std::string repository_;
  std::string variant_;
};

}  // namespace anyccl::release::bisect
