#include "release/artifact/copy.hpp"

#include <set>

#include "release/artifact/folder.hpp"
#include "release/files/folders.hpp"
#include "release/files/tree.hpp"
#include "release/support/regex.hpp"

namespace anyccl::release::artifact {
namespace {

namespace fs = std::filesystem;

struct stat status_of(const fs::path& path) {
  struct stat status = {};
  if (lstat(path.c_str(), &status) != 0) base::throw_errno("cannot read ", path.string());
  return status;
}

class FileCopier {
 public:
  explicit FileCopier(CopyMethod method) : method_(method) {}

  // Copies a file or a link to `made`, which must not exist. The caller may then rename it to `place`.
  void copy(const fs::path& source, const struct stat& status, const fs::path& made, const fs::path& place) {
    if (S_ISLNK(status.st_mode)) return fs::copy_symlink(source, made);
    if (!S_ISREG(status.st_mode)) throw_error(source.string(), " is a special file, such as a device or a pipe");
    if (method_ == CopyMethod::link && link(source.c_str(), made.c_str()) == 0) return;
    if (status.st_nlink > 1) {
      const auto [first, is_new] = copies_.try_emplace({status.st_dev, status.st_ino}, place);
      if (!is_new && link(first->second.c_str(), made.c_str()) == 0) return;
    }
    const fs::path folder = fs::absolute(source).parent_path();
    const std::optional<TreeEntry> entry = find_entry(folder, source.filename());
    if (!entry) throw_error(source.string(), " was removed while it was being copied");
    copy_entry(folder, *entry, made);
    fs::permissions(made, static_cast<fs::perms>(status.st_mode & ACCESSPERMS));
  }

 private:
  CopyMethod method_;
  std::map<std::pair<dev_t, ino_t>, fs::path> copies_;
};

void copy_to_new_folder(const CopyPlan& plan, const fs::path& folder, CopyMethod method) {
  make_folder(folder);
  FileCopier copier(method);
  for (const auto& [path, source] : plan) {
    const struct stat status = status_of(source);
    const fs::path place = folder / path;
    make_folder(S_ISDIR(status.st_mode) ? place : place.parent_path());
    if (!S_ISDIR(status.st_mode)) copier.copy(source, status, place, place);
  }
}

// Returns the path in a form whose parent_path() is the folder that holds it, even for "out/" or ".".
fs::path with_resolved_parent(const fs::path& folder) {
  const fs::path whole = fs::absolute(folder);
  if (has({"", ".", ".."}, whole.filename().native())) return (resolved_path(whole) / "").parent_path();
  return resolved_path(whole.parent_path()) / whole.filename();
}

// A link from one folder in place of a folder from another would lead the files below it out of the copy.
void expect_nothing_behind_links(const CopyPlan& plan) {
  for (const auto& [path, source] : plan) {
    const auto below = plan.lower_bound(path + "/");
    if (below != plan.end() && below->first.starts_with(path + "/") && !S_ISDIR(status_of(source).st_mode))
      throw_error(source.string(), " is in the way of the folder that holds ", below->second.string());
  }
}

}  // namespace

void add_to_plan(CopyPlan& plan, const fs::path& folder, const Names& includes, const Names& excludes) {
  const Regex included = Regex::of_globs(includes);
  const Regex excluded = Regex::of_globs(excludes);
  for (const TreeEntry& entry : list_tree(folder)) {
    if ((includes.empty() || included.is_found_in(entry.path)) && !excluded.is_found_in(entry.path))
      plan[entry.path] = folder / entry.path;
  }
}

void copy_in_place_of(const CopyPlan& plan, const Names& sources, const fs::path& folder, CopyMethod method) {
  const Inputs inputs(sources);
  inputs.expect_outside(folder);
  inputs.expect_none_in(folder);
  expect_nothing_behind_links(plan);
  const fs::path place = with_resolved_parent(folder);
  if (const fs::file_status status = fs::symlink_status(place); fs::exists(status) && !fs::is_directory(status))
    throw_error(folder.string(), " is in the way: it is a file or a link");
  const ScratchFolder scratch(place.parent_path());
  copy_to_new_folder(plan, scratch.path() / "new", method);
  replace_folder(scratch.path() / "new", place);
}

void copy_into(const CopyPlan& plan, const Names& sources, const fs::path& folder, CopyMethod method) {
  const Inputs inputs(sources);
  inputs.expect_outside(folder);
  expect_nothing_behind_links(plan);
  const ScratchFolder scratch(folder);
  const fs::path made = scratch.path() / "new";
  FileCopier copier(method);
  std::set<fs::path> parents;
  for (const auto& [path, source] : plan) {
    const struct stat status = status_of(source);
    const fs::path place = folder / path;
    // The folder may hold a source, or a link to one.
    if (parents.insert(place.parent_path()).second) {
      inputs.expect_outside(place.parent_path());
      make_folder(place.parent_path());
    }
    if (S_ISDIR(status.st_mode)) {
      make_folder(place);
      continue;
    }
    inputs.expect_none_in(AT_FDCWD, place, place);
    copier.copy(source, status, made, place);
    if (rename(made.c_str(), place.c_str()) != 0) base::throw_errno("cannot write ", place.string());
    unlink(made.c_str());  // The rename has done nothing if both names were links to one file.
  }
}

void collect_folders(const std::vector<Fileset>& filesets, const Names& places, Replace replace) {
  const Inputs inputs = inputs_of(filesets);
  for (const std::string& place : places) {
    for (const Fileset& fileset : filesets) fileset.expect_outside(place);
    inputs.expect_none_in(place);
    if (replace == Replace::only_artifacts || !fs::is_directory(fs::symlink_status(place))) expect_replaceable(place);
  }
  for (size_t i = 0; i < filesets.size(); ++i) {
    CopyPlan plan;
    for (const std::string& path : filesets[i].paths) plan[path] = filesets[i].root / path;
    const fs::path place = with_resolved_parent(places[i]);
    const ScratchFolder scratch(place.parent_path());
    const fs::path made = scratch.path() / "new";
    // The files are copied, because a later build step that writes one in place would change it through a hard link.
    copy_to_new_folder(plan, made, CopyMethod::copy);
    write_manifest(made, filesets[i].prefixes);
    replace_folder(made, place);
  }
}

}  // namespace anyccl::release::artifact
