#pragma once

#include <map>

#include "release/files/tree.hpp"

namespace anyccl::release::bisect {

// Folders laid over each other. Of two entries at one path, the later stays.
class Overlay {
 public:
  enum class Way { link, copy };

  void add(const std::filesystem::path& root) { add(root, list_tree(root)); }
  // `entries` are sorted by path.
  void add(const std::filesystem::path& root, const std::vector<TreeEntry>& entries);
  // Takes out the files and links at these paths.
  void remove(const std::vector<TreeEntry>& entries);
  // Into an empty folder. Where a hard link cannot be made, it copies.
  void lay(const std::filesystem::path& place, Way way) const;

 private:
  std::vector<std::filesystem::path> roots_;
  std::map<std::string, std::pair<size_t, TreeEntry>> entries_;  // With the index of the root.
};

}  // namespace anyccl::release::bisect
