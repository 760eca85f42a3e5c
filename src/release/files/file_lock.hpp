// Locks between processes. They go with their holder, however that ends.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/descriptor.hpp"
#include "base/error.hpp"

namespace anyccl::release {

inline bool is_at(int file, const std::string& path) {
  struct stat opened = {};
  struct stat named = {};
  return fstat(file, &opened) == 0 && stat(path.c_str(), &named) == 0 && opened.st_ino == named.st_ino;
}

// Makes the file if need be; `how` is flock's. With LOCK_NB, nothing if another holds it. A holder may remove the file.
inline base::Descriptor lock_file(const std::string& path, int how) {
  for (;;) {
    base::Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
    if (!file) base::throw_errno("cannot write ", path);
    if (TEMP_FAILURE_RETRY(flock(file.get(), how)) != 0) {
      if (errno == EWOULDBLOCK) return {};
      base::throw_errno("cannot lock ", path);
    }
    if (is_at(file.get(), path)) return file;
  }
}

}  // namespace anyccl::release
