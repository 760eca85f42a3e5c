#pragma once

#include <string>

namespace anyccl::release::fatbin {

struct Difference {
  std::string kind;  // "function", "data", "string", "symbol", "section" or "file".
  std::string name;
  std::string detail;
  std::string file{};  // Within the folders or archives that are compared.
};

}  // namespace anyccl::release::fatbin
