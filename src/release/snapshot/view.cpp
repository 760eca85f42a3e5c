#include "release/snapshot/view.hpp"

#include <deque>
#include <set>

#include "release/files/folders.hpp"

namespace anyccl::release::snapshot {
namespace {

std::set<std::string> ignored_folders(const Site& site) {
  std::set<std::string> folders;
  if (!site.repository || site.repository->top() == site.repository->git_folder()) return folders;
  for (const std::string& path : base::split(
           site.repository->run({"ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"}),
           '\0')) {
    if (path.ends_with('/')) folders.insert(site.top / folder_of(path));
  }
  return folders;
}

// Copies, so that neither ".." nor realpath leads out of the view, and so that a build there changes nothing here.
class Mirror {
 public:
  Mirror(const Site& site, const std::vector<const Stage*>& candidates, fs::path view)
      : site_(site), view_(std::move(view)), ignored_(ignored_folders(site)) {
    for (const Stage* const candidate : candidates) replaced_.push_back(site.root / candidate->name);
  }

  // The shallower folders first. Returns whether all was within the limit.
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
    } else if (!below(real.native(), site_.root.native())) {
      // A build folder that is configured for the real tree would test the old stage.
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

  const Site& site_;
  fs::path view_;
  std::set<std::string> ignored_;
  Names replaced_;
  std::deque<std::pair<fs::path, fs::path>> pending_;
  size_t entries_ = 0;
  bool is_whole_ = true;
};

}  // namespace

fs::path root_in_view(const Site& site, const fs::path& view) {
  return site.root_path ? view / *site.root_path : view.parent_path() / ".snapshots";
}

bool make_view(const Site& site, const std::vector<const Stage*>& candidates, const fs::path& view) {
  Mirror mirror(site, candidates, view);
  const fs::path root = root_in_view(site, view);
  if (!site.root_path) mirror.copy(site.root, root);
  const bool is_whole = mirror.copy(site.top, view);
  for (const Stage* const candidate : candidates) {
    make_folder(root / candidate->name);
    for (const TreeEntry& entry : list_tree(candidate->folder)) {
      if (entry.is_folder() || mode_of(entry))
        copy_entry(candidate->folder, entry, root / candidate->name / entry.path);
    }
  }
  return is_whole;
}

}  // namespace anyccl::release::snapshot
