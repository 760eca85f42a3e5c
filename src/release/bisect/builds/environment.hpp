#pragma once

#include <filesystem>

#include "release/support/lists.hpp"
#include "release/process/logged_run.hpp"

namespace anyccl::release::bisect {

// What makes a command use one build, and no other that is installed.
class Environment {
 public:
  Environment() = default;
  Environment(const std::string& commit, const std::filesystem::path& prefix, const Names& families);

  Variables variables() const;
  // For a POSIX shell to source. It undoes the one that was sourced before it.
  std::string script() const;

 private:
  std::map<std::string, std::optional<std::string>> values_;  // Nothing leaves a variable as it was.
  std::map<std::string, std::string> search_paths_;           // Each goes before the variable's own folders.
};

}  // namespace anyccl::release::bisect
