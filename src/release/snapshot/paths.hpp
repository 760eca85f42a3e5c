// Helpers for relative paths as git writes them. The empty path is the top folder.
#pragma once

#include <filesystem>
#include <optional>
#include <ranges>
#include <string>

#include "base/text.hpp"
#include "release/support/lists.hpp"

namespace anyccl::release::snapshot {

namespace fs = std::filesystem;

inline const std::string kStable = "stable";
inline const std::string kLastStable = "last-stable";
inline const Names kStages = {kStable, kLastStable};

inline const std::string kMetadataFile = "metadata.txt";
inline const std::string kRecordFile = "hashes.txt";
inline const std::string kAttributesFile = ".gitattributes";
// The files that a stage has beside its destination.
inline const Names kOwnFiles = {kMetadataFile, kRecordFile, kAttributesFile};

inline const Names kVersionControlFolders = {".git", ".sl", ".hg", ".jj", ".svn"};

inline std::string joined(std::string_view folder, std::string_view path) {
  return std::string(folder).append(folder.empty() || path.empty() ? "" : "/").append(path);
}

// Returns `path` relative to `folder`, or nothing if it is neither that folder nor inside it.
inline std::optional<std::string> below(std::string_view folder, std::string_view path) {
  if (folder.empty()) return std::string(path);
  if (!path.starts_with(folder) || (path.size() > folder.size() && path[folder.size()] != '/')) return std::nullopt;
  return std::string(path.substr(std::min(path.size(), folder.size() + 1)));
}

inline std::string_view last_part(std::string_view path) { return path.substr(path.rfind('/') + 1); }

inline std::string_view folder_of(std::string_view path) {
  const size_t slash = path.rfind('/');
  return path.substr(0, slash == std::string_view::npos ? 0 : slash);
}

// Lists the first few paths for a message, and counts the rest.
inline std::string some_of(const Names& paths) {
  constexpr size_t kMost = 10;
  if (paths.size() <= kMost) return base::join(paths, ", ");
  return base::concat(base::join({paths.begin(), paths.begin() + kMost}, ", "), " and ", paths.size() - kMost, " more");
}

// Returns the path without ".", ".." or a trailing slash. Returns nothing if it leads out of the top folder.
inline std::optional<std::string> normal_path(const fs::path& path) {
  std::string text = path.lexically_normal();
  if (text.starts_with('/') || below("..", text)) return std::nullopt;
  if (text.ends_with('/')) text.pop_back();
  return text == "." ? "" : text;
}

// Returns `path` relative to `top`, or nothing if it lies outside. Neither needs to exist.
inline std::optional<std::string> path_from(const fs::path& top, const fs::path& path) {
  return normal_path(fs::weakly_canonical(fs::absolute(path)).lexically_relative(fs::weakly_canonical(top)));
}

// Returns whether a file with this path stays inside its folder, and git would accept it.
inline bool is_plain_path(std::string_view path) {
  for (const auto part : std::views::split(path, '/')) {
    const std::string_view name(part.begin(), part.end());
    if (name.empty() || name == "." || name == ".." || (name.size() == 4 && base::lower_case(name) == ".git"))
      return false;
  }
  return !path.empty();
}

}  // namespace anyccl::release::snapshot
