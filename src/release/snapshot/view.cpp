#include "release/snapshot/view.hpp"

#include <deque>
#include <set>

#include "release/files/folders.hpp"

namespace anyccl::release::snapshot {
namespace {

std::set<std::string> ignored_folders(const Layout& layout) {
  std::set<std::string> folders;
  if (!layout.repository || layout.repository->top() == layout.repository->git_folder()) return folders;
  for (const std::string& path : base::split(
           layout.repository->run({"ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"}),
           '\0')) {
    if (path.ends_with('/')) folders.insert(layout.top / folder_of(path));
  }
  return folders;
}

// The view is made of copies and not of links, so that neither ".." nor realpath leads out of it, and so that a build
// in it changes nothing in the repository.
class ViewCopier {
 public:
  ViewCopier(const Layout& layout, const std::vector<const SnapshotStage*>& candidates, fs::path view)
      : layout_(layout), view_(std::move(view)), ignored_(ignored_folders(layout)) {
    for (const SnapshotStage* const candidate : candidates) replaced_.push_back(layout.root / candidate->name);
  }

  // Copies breadth first. Returns false if it has reached the limit of entries, and has linked the remaining folders.
  bool copy(const fs::path& real, const fs::path& to) {
    make_folder(to);
    for (pending_ = {{real, to}}; !pending_.empty(); pending_.pop_front()) {
      const auto [from, into] = pending_.front();
      for (const TreeEntry& entry : list_tree(from, [](const std::string&) { return false; }))
        take(from, entry, into / entry.path);
    }
    return is_whole_;
  }

 private:
  static constexpr size_t kMostEntries = 100'000;
  static constexpr uint64_t kLargestCopy = 1 << 20;

  void take(const fs::path& folder, const TreeEntry& entry, const fs::path& to) {
    const fs::path real = folder / entry.path;
    if (has(replaced_, real.native())) return;
    ++entries_;
    const bool is_readable = access(real.c_str(), R_OK) == 0;
    if (!entry.is_folder()) {
      if (entry.is_link() || (is_readable && mode_of(entry) && entry.size <= kLargestCopy))
        return copy_entry(folder, entry, to);
    } else if (!below(real.native(), layout_.root.native())) {
      // Leave out a build folder that is configured for the real tree, because it would test the old stage.
      if (is_readable && fs::exists(real / "CMakeCache.txt")) return;
      const bool is_no_source = !is_readable || ignored_.contains(real) || has(kVersionControlFolders, entry.path) ||
                                below(real.native(), view_.native());
      is_whole_ = is_whole_ && (is_no_source || entries_ <= kMostEntries);
      if (!is_no_source && entries_ <= kMostEntries) return enter(real, to);
    } else {
      return enter(real, to);
    }
    fs::create_symlink(real, to);
  }

  void enter(const fs::path& real, const fs::path& to) {
    make_folder(to);
    pending_.emplace_back(real, to);
  }

  const Layout& layout_;
  fs::path view_;
  std::set<std::string> ignored_;
  Names replaced_;
  std::deque<std::pair<fs::path, fs::path>> pending_;
  size_t entries_ = 0;
  bool is_whole_ = true;
};

}  // namespace

fs::path root_in_view(const Layout& layout, const fs::path& view) {
  return layout.root_path ? view / *layout.root_path : view.parent_path() / ".snapshots";
}

bool make_view(const Layout& layout, const std::vector<const SnapshotStage*>& candidates, const fs::path& view) {
  ViewCopier copier(layout, candidates, view);
  const fs::path root = root_in_view(layout, view);
  if (!layout.root_path) copier.copy(layout.root, root);
  const bool is_whole = copier.copy(layout.top, view);
  for (const SnapshotStage* const candidate : candidates) {
    make_folder(root / candidate->name);
    for (const TreeEntry& entry : list_tree(candidate->folder)) {
      if (entry.is_folder() || mode_of(entry))
        copy_entry(candidate->folder, entry, root / candidate->name / entry.path);
    }
  }
  return is_whole;
}

}  // namespace anyccl::release::snapshot
