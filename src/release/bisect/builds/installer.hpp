#pragma once

#include "release/bisect/builds/catalog.hpp"
#include "release/bisect/builds/layers.hpp"
#include "release/bisect/builds/environment.hpp"

namespace anyccl::release::bisect {

// Where the commands that a search runs leave their output.
struct Workshop {
  std::filesystem::path logs;
  std::function<void(std::string_view)> echo = {};
  int lock = -1;  // As for LoggedRun.
};

struct Installation {
  Tree tree;
  bool was_fetched = false;
  Environment environment = {};
};

// Turns a recipe into a folder to test. Both fetch() and install() throw Missing for a fault of that commit alone.
class Installer {
 public:
  Installer(const BuildSettings& settings, const Range& range, const Scope& scope, Workshop workshop,
            Reporter& reporter);

  // Downloads and unpacks, and runs no command. False if all of the commit's own parts were here.
  bool fetch(const Recipe& recipe);
  Installation install(const Commit& commit, const Recipe& recipe);
  bool is_installed(const Commit& commit) const { return trees_.has(name_of(commit)); }
  // Makes --build and --rebuild run again for each commit of the range.
  void forget_what_was_built() const;

 private:
  bool has_commands() const { return !settings_.build.empty() || !settings_.rebuild.empty(); }
  bool has_clone() const { return std::filesystem::path(range_.repository).is_absolute(); }
  std::string name_of(const Commit& commit) const;
  std::string key_of(const Recipe& recipe);
  void lay_out(const Recipe& recipe, const std::filesystem::path& prefix, bool will_be_changed);
  void run_commands(const Commit& commit, const Recipe& recipe, const std::filesystem::path& prefix);

  const BuildSettings& settings_;
  const Range& range_;
  const Scope& scope_;
  Workshop workshop_;
  Reporter& reporter_;
  TreeCache trees_;
  Layers layers_;
  std::string repository_;
  std::string variant_;
};

}  // namespace anyccl::release::bisect
