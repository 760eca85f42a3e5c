#include "release/bisect/builds/overlay.hpp"

#include <unistd.h>

namespace anyccl::release::bisect {

void Overlay::add(const std::filesystem::path& root, const std::vector<TreeEntry>& entries) {
  roots_.push_back(root);
  for (const TreeEntry& entry : entries) {
    // A file or link replaces everything below its path, so no path ever leads through a link. '0' is the character
    // after '/', which makes this the range of paths below it.
    if (!entry.is_folder())
      entries_.erase(entries_.lower_bound(entry.path + '/'), entries_.lower_bound(entry.path + '0'));
    entries_[entry.path] = {roots_.size() - 1, entry};
  }
}

void Overlay::remove(const std::vector<TreeEntry>& entries) {
  for (const TreeEntry& entry : entries) {
    const auto found = entries_.find(entry.path);
    if (found != entries_.end() && !found->second.second.is_folder()) entries_.erase(found);
  }
}

void Overlay::write_to(const std::filesystem::path& place, Method method) const {
  for (const auto& [path, source] : entries_) {
    const auto& [index, entry] = source;
    const bool is_plain = S_ISREG(entry.mode);
    if (is_plain && method == Method::link && link((roots_[index] / path).c_str(), (place / path).c_str()) == 0)
      continue;
    if (is_plain || entry.is_folder() || entry.is_link()) copy_entry(roots_[index], entry, place / path);
  }
}

}  // namespace anyccl::release::bisect
