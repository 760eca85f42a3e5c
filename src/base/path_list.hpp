#pragma once

#include "base/environment.hpp"
#include "base/text.hpp"

namespace anyccl::base {

// The folders of a variable such as PATH, without its empty entries.
inline std::vector<std::string> path_list(const char* variable) {
  std::vector<std::string> folders = split(environment(variable).value_or(""), ':');
  std::erase(folders, "");
  return folders;
}

}  // namespace anyccl::base
