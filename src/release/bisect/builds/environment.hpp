#pragma once

#include <filesystem>

#include "release/process/logged_run.hpp"
#include "release/support/lists.hpp"

namespace anyccl::release::bisect {

// The environment variables that make a command use one build in place of any that is installed on the system.
class Environment {
 public:
  Environment() = default;
  // For a commit that has no build.
  explicit Environment(const std::string& commit) : values_{{"ANYCCL_BISECT_COMMIT", commit}} {}
  Environment(const std::string& commit, const std::filesystem::path& prefix, const Names& families);

  void add_source(const std::string& checkout) { values_["ANYCCL_BISECT_SOURCE"] = checkout; }

  Variables variables() const;
  // Returns a script for a POSIX shell to source. It undoes the effect of the one that was sourced before it.
  std::string script() const;

 private:
  std::map<std::string, std::optional<std::string>> values_;  // A variable with no value here is left as it was.
  std::map<std::string, std::string> search_paths_;           // These folders go in front of the variable's own.
};

}  // namespace anyccl::release::bisect
