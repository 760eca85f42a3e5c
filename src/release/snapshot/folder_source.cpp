#include "release/git/lfs.hpp"
#include "release/snapshot/sources.hpp"
#include "release/support/parallel.hpp"

namespace anyccl::release::snapshot {

FileListing copy_from_folder(const fs::path& source, const FileSelection& selection, const fs::path& to) {
  const auto is_of_version_control = [](const std::string& path) {
    return has(kVersionControlFolders, last_part(path));
  };
  const auto enters = [&](const std::string& path) {
    return !is_of_version_control(path) && selection.may_take_below(path);
  };
  FileListing files;
  for (const TreeEntry& entry : list_tree(source, enters)) {
    if (entry.is_folder() || is_of_version_control(entry.path) || !selection.takes(entry.path)) continue;
    const fs::path path = source / entry.path;
    const std::optional<FileMode> mode = mode_of(entry);
    if (!mode || !is_plain_path(entry.path))
      throw_error(path.string(), " cannot be put under version control; exclude it");
    if (entry.size <= git::LfsPointer::kMostBytes && git::LfsPointer::parse(read_content(path, *mode)))
      throw_error(path.string(), " is a pointer of Git LFS; fetch its content, or exclude it");
    files[entry.path].mode = *mode;
  }
  const Names paths = paths_of(files);
  make_folders(to, paths);
  for_each_in_parallel(paths.size(), [&](size_t i) {
    FileVersion& version = files.at(paths[i]);
    version = copy_content(source / paths[i], to / paths[i], version.mode);
  });
  return files;
}

}  // namespace anyccl::release::snapshot
