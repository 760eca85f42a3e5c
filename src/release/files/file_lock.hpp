// File locks between processes. The kernel releases them when their holder exits, even if it is killed.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/descriptor.hpp"
#include "base/error.hpp"

namespace anyccl::release {

// Returns whether the open file is still the one at `path`. It is not if that was removed or replaced.
inline bool is_at(int file, const std::string& path) {
  struct stat opened = {};
  struct stat named = {};
  return fstat(file, &opened) == 0 && stat(path.c_str(), &named) == 0 && opened.st_ino == named.st_ino;
}

// Opens the file, creating it if necessary, and locks it with flock(how). With LOCK_NB it returns an empty descriptor
// if another process holds the lock. A holder may remove the file, so this tries again if the file that it has locked
// is no longer at `path`.
inline base::Descriptor lock_file(const std::string& path, int how, int open_flags = 0) {
  for (;;) {
    base::Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | open_flags, 0666));
    if (!file) base::throw_errno("cannot write ", path);
    if (TEMP_FAILURE_RETRY(flock(file.get(), how)) != 0) {
      if (errno == EWOULDBLOCK) return {};
      base::throw_errno("cannot lock ", path);
    }
    if (is_at(file.get(), path)) return file;
  }
}

}  // namespace anyccl::release
