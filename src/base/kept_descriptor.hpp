// Descriptors that a library holds inside somebody else's process.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>

#include "base/descriptor.hpp"

namespace anyccl::base {

// Takes the result of a call that has opened a descriptor. If a standard stream is closed, the new descriptor may have
// got its number, and would receive all that the program prints. So it is moved to a higher one.
inline Descriptor above_standard_streams(int fd) {
  if (fd < 0 || fd > STDERR_FILENO) return Descriptor(fd);
  Descriptor moved(fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  const int code = errno;
  close(fd);
  errno = code;
  return moved;
}

// Owns a descriptor that stays open between calls. A program may close all descriptors that it does not know, and one
// of its own files then gets the number. That file must be neither used nor closed.
class KeptDescriptor {
 public:
  explicit KeptDescriptor(Descriptor descriptor) : descriptor_(std::move(descriptor)) {
    if (descriptor_) fstat(descriptor_.get(), &file_);
  }
  KeptDescriptor(const KeptDescriptor&) = delete;
  KeptDescriptor& operator=(const KeptDescriptor&) = delete;
  ~KeptDescriptor() {
    if (get() < 0) descriptor_.release();
  }

  // Returns -1, on which every system call fails, if the number no longer stands for our file.
  int get() const {
    struct stat now = {};
    const bool same = fstat(descriptor_.get(), &now) == 0 && now.st_dev == file_.st_dev && now.st_ino == file_.st_ino;
    return same ? descriptor_.get() : -1;
  }
  // The file's size when the descriptor was taken.
  off_t initial_size() const { return file_.st_size; }

 private:
  Descriptor descriptor_;
  struct stat file_ = {};
};

}  // namespace anyccl::base
