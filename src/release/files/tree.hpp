// Folders with all that is in them. No link is followed.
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

  std::string path;  // Below the root.
  mode_t mode = 0;
  // Neither is given for a folder.
  uint64_t size = 0;
  int64_t modified = 0;  // In nanoseconds.
};

std::optional<TreeEntry> find_entry(const std::filesystem::path& root, const std::string& path);
// Sorted by path, so each comes after its folder. `enters` may keep it out of some folders.
std::vector<TreeEntry> list_tree(const std::filesystem::path& root,
                                 const std::function<bool(const std::string&)>& enters = {});
void set_time(const std::filesystem::path& path, int64_t modified);
// Makes the same folder, link or file at `to`, where there must be nothing yet. A file keeps its time.
void copy_entry(const std::filesystem::path& root, const TreeEntry& entry, const std::filesystem::path& to);
// Even with folders in it that may not be written.
void remove_tree(const std::filesystem::path& root);

}  // namespace anyccl::release
