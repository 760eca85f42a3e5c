// What the stored tuning tables of GPUs and of CPUs have in common.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "runtime/core/failure.hpp"

namespace anyccl::runtime {

inline std::string tuning_file_name(const std::string& setup) {
  std::string name = base::lower_case(setup);
  std::ranges::replace_if(name, [](char c) { return (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '.'; }, '-');
  return name + ".txt";
}

inline std::optional<std::string> read_tuning_file(const std::string& path) {
  constexpr size_t kLargestFile = 1 << 20;
  std::optional<std::string> text = base::read_file(path, kLargestFile + 1);
  if (text && text->size() > kLargestFile)
    fail(ANYCCL_INVALID_ARGUMENT, path, " is too large to be a tuning table; delete it");
  return text;
}

// Users may edit a table, with any editor.
inline std::vector<std::string> lines_of_tuning_file(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  return base::split(text, text.find('\n') == std::string_view::npos ? '\r' : '\n');
}

}  // namespace anyccl::runtime
