#pragma once

#include <map>

#include "release/files/tree.hpp"

namespace anyccl::release::bisect {

// Merges several folders into one. If two have an entry at the same path, the one that was added later wins.
class Overlay {
 public:
  enum class Method { link, copy };

  void add(const std::filesystem::path& root) { add(root, list_tree(root)); }
  // `entries` must be sorted by path.
  void add(const std::filesystem::path& root, const std::vector<TreeEntry>& entries);
  // Removes the files and links at these paths.
  void remove(const std::vector<TreeEntry>& entries);
  // Writes the merged tree into an empty folder. A file is copied if no hard link to it can be made.
  void write_to(const std::filesystem::path& place, Method method) const;

 private:
  std::vector<std::filesystem::path> roots_;
  std::map<std::string, std::pair<size_t, TreeEntry>> entries_;  // Each entry has the index of its root.
};

}  // namespace anyccl::release::bisect
