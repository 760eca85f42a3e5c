#pragma once

#include <filesystem>

#include "base/descriptor.hpp"

namespace anyccl::release {

// An empty hidden file that does not outlast its use, even if the process is killed.
//
// Its owner holds a lock on it, which the kernel releases when the owner ends. So a file of this kind that nobody has
// locked is abandoned, and whoever next makes one in the same folder removes it. That also holds for owners on other
// hosts of a network file system.
class TemporaryFile {
 public:
  // Creates the folder too, if necessary.
  explicit TemporaryFile(const std::filesystem::path& folder);
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile();

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return file_.get(); }
  // Makes a folder that is removed whenever this file is, and returns its path.
  std::filesystem::path make_folder_beside() const;

 private:
  std::filesystem::path path_;
  base::Descriptor file_;
};

// Removes the temporary files and folders that killed processes have left directly in `folder`.
void remove_abandoned_files(const std::filesystem::path& folder);

}  // namespace anyccl::release
