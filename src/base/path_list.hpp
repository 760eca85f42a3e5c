#pragma once

#include "base/environment.hpp"
#include "base/text.hpp"

namespace anyccl::base {

// Returns the folders that a variable such as PATH lists, without the empty entries.
inline std::vector<std::string> path_list(const char* variable) {
  std::vector<std::string> folders = split(environment(variable).value_or(""), ':');
  std::erase(folders, "");
  return folders;
}

}  // namespace anyccl::base
