// Lists, copies and removes directory trees. Symbolic links are never followed.
#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

namespace anyccl::release {

struct TreeEntry {
  bool is_folder() const { return S_ISDIR(mode); }
  bool is_link() const { return S_ISLNK(mode); }
  bool operator==(const TreeEntry&) const = default;

  std::string path;  // Relative to the root.
  mode_t mode = 0;
  // The size and the time are 0 for a folder.
  uint64_t size = 0;
  int64_t modified = 0;  // In nanoseconds.
};

std::optional<TreeEntry> find_entry(const std::filesystem::path& root, const std::string& path);
// Lists everything below `root`, sorted by path, so each entry comes after its folder. A folder for which `enters`
// returns false is listed without its content.
std::vector<TreeEntry> list_tree(const std::filesystem::path& root,
                                 const std::function<bool(const std::string&)>& enters = {});
void set_time(const std::filesystem::path& path, int64_t modified);
// Copies one folder, link or file to `to`, which must not exist yet. A file keeps its modification time.
void copy_entry(const std::filesystem::path& root, const TreeEntry& entry, const std::filesystem::path& to);
// Removes the tree, even if it contains read-only folders.
void remove_tree(const std::filesystem::path& root);

}  // namespace anyccl::release
