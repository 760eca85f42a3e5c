#include "release/snapshot/layout.hpp"

#include "base/cache_folder.hpp"
#include "base/hash.hpp"
#include "release/support/error.hpp"

namespace anyccl::release::snapshot {
namespace {

fs::path whole_path(const fs::path& path) {
  const fs::path whole = fs::weakly_canonical(fs::absolute(path));
  return whole.has_filename() ? whole : whole.parent_path();
}

// Returns the nearest checkout of any version-control system at or above the folder.
std::optional<fs::path> checkout_around(fs::path folder) {
  for (;; folder = folder.parent_path()) {
    for (const std::string& mark : kVersionControlFolders) {
      std::error_code unreadable;
      if (fs::exists(folder / mark, unreadable)) return folder;
    }
    if (folder == folder.parent_path()) return std::nullopt;
  }
}

}  // namespace

Layout::Layout(const std::string& snapshots_root, const std::string& given_repo_root)
    : root(whole_path(snapshots_root)) {
  if (!given_repo_root.empty() && !fs::is_directory(given_repo_root))
    throw_error("there is no folder ", given_repo_root);
  if (fs::exists(root) && !fs::is_directory(root)) throw_error(snapshots_root, " is not a folder");
  if (fs::exists(root / kRecordFile) && has(kStages, root.filename().native()))
    throw_error(snapshots_root, " is a stage; the snapshots root is the folder around it");
  const fs::path here = fs::current_path();
  repo_root = !given_repo_root.empty() ? whole_path(given_repo_root)
                                       : checkout_around(root).value_or(checkout_around(here).value_or(here));
  const bool is_bare = fs::exists(repo_root / "HEAD") && fs::is_directory(repo_root / "objects");
  top = is_bare ? repo_root : checkout_around(repo_root).value_or(repo_root);
  if (is_bare || fs::exists(top / ".git")) repository.emplace(top);
  root_path = path_from(top, root);
}

const git::Repository& Layout::clone() const {
  if (!repository)
    throw_error(top.string(), " is not a git repository; give --repo-root, or --from-dir for other systems");
  return *repository;
}

std::optional<git::Repository> Layout::checkout() const {
  const std::optional<fs::path> folder = checkout_around(root);
  if (!folder || !fs::exists(*folder / ".git")) return std::nullopt;
  return folder == top ? repository : git::Repository::at(*folder);
}

std::string Layout::shown(const std::string& below_root) const {
  const fs::path path = below_root.empty() ? root : root / below_root;
  const fs::path relative = path.lexically_relative(fs::current_path());
  return relative.native().starts_with("../../..") ? path : relative;
}

fs::path Layout::cache() const {
  const std::optional<std::string> folder = base::cache_folder();
  if (!folder) throw_error("there is no folder for the cache; set ANYCCL_CACHE_DIR");
  return whole_path(*folder) / "snapshot-1" / base::hex(base::hash_text(root.native()));
}

}  // namespace anyccl::release::snapshot
