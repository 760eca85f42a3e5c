#include "release/files/folders.hpp"

namespace anyccl::release {

namespace fs = std::filesystem;

fs::path resolved_path(const fs::path& path) {
  constexpr int kMostTries = 10;
  for (int tries = 1;; ++tries) {
    try {
      // One pass is not enough for a path such as absent/../link, since it stops resolving at the first absent part.
      return fs::weakly_canonical(fs::weakly_canonical(fs::absolute(path)));
    } catch (const fs::filesystem_error& error) {
      // Another process may remove a file after it has been found to exist.
      if (error.code() != std::errc::no_such_file_or_directory || tries == kMostTries) throw;
    }
  }
}

bool lies_within(const fs::path& path, const fs::path& folder) {
  const fs::path inner = resolved_path(path);
  const fs::path outer = resolved_path(folder);
  const fs::path relative = inner.lexically_relative(outer);
  if (!relative.empty() && *relative.begin() != "..") return true;
  // A bind mount, or a file system that ignores case, gives one folder several resolved paths.
  std::error_code absent;
  for (fs::path step = inner; step.has_relative_path(); step = step.parent_path()) {
    if (fs::equivalent(step, outer, absent)) return true;
  }
  return false;
}

ScratchFolder::ScratchFolder(const fs::path& parent) : owner_(parent), path_(owner_.make_folder_beside()) {}

}  // namespace anyccl::release
