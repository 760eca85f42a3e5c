#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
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

// Returns whether `path` is `folder` or lies below it. Neither needs to exist.
inline bool lies_within(const std::filesystem::path& path, const std::filesystem::path& folder) {
  const auto whole = [](const auto& part) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(part));
  };
  const std::filesystem::path relative = whole(path).lexically_relative(whole(folder));
  return !relative.empty() && *relative.begin() != "..";
}

// A new hidden folder. The destructor removes it, with everything that is left in it.
class ScratchFolder {
 public:
  explicit ScratchFolder(const std::filesystem::path& parent = std::filesystem::temp_directory_path())
      : path_(parent / (".tmp-" + base::hex(base::random_token()))) {
    make_folder(parent);
    make_folder(path_);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace anyccl::release
