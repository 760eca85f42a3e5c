#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "release/files/temporary_file.hpp"
#include "release/support/error.hpp"

namespace anyccl::release {

// Creates the folder and its parents, unless they exist.
inline void make_folder(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) throw_error("cannot make the folder ", path.string(), ": ", error.message());
}

// Waits until everything that was written to the file system of `folder` is on the disk.
inline void flush_file_system(const std::filesystem::path& folder) {
  const base::Descriptor opened(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!opened || syncfs(opened.get()) != 0) base::throw_errno("cannot flush ", folder.string(), " to disk");
}

// Returns the absolute path with all links resolved, as far as it exists.
std::filesystem::path resolved_path(const std::filesystem::path& path);

// Returns whether `path` is `folder` or lies below it, however the two are spelt or mounted. Neither needs to exist.
// To keep an output away from what a command reads, use Inputs.
bool lies_within(const std::filesystem::path& path, const std::filesystem::path& folder);

// A new hidden folder. The destructor removes it, with everything that is left in it. If the process is killed, the
// next TemporaryFile or ScratchFolder in the same parent removes it.
class ScratchFolder {
 public:
  explicit ScratchFolder(const std::filesystem::path& parent = std::filesystem::temp_directory_path());

  const std::filesystem::path& path() const { return path_; }

 private:
  TemporaryFile owner_;
  std::filesystem::path path_;
};

}  // namespace anyccl::release
