#pragma once

#include <string>

namespace anyccl::release::fatbin {

struct Difference {
  std::string kind;  // "function", "data", "string", "symbol", "section" or "file".
  std::string name;
  std::string detail;
  std::string file{};  // The file within the folders or archives that are compared.
};

// Describes the difference on one line, without naming its file.
inline std::string describe(const Difference& item) {
  constexpr size_t kLongestName = 200;
  if (item.kind == "file") return item.detail;
  const std::string name = item.name.size() > kLongestName ? item.name.substr(0, kLongestName) + "..." : item.name;
  return item.kind + " " + (item.kind == "string" ? '"' + name + '"' : name) + " " + item.detail;
}

}  // namespace anyccl::release::fatbin
