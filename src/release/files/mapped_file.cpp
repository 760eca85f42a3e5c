#include "release/files/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/error.hpp"

namespace anyccl::release {

MappedFile::MappedFile(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  file_.reset(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status = {};
  if (!file_ || fstat(file_.get(), &status) != 0) base::throw_errno("cannot read ", path);
  if (!S_ISREG(status.st_mode)) throw_error(path, S_ISDIR(status.st_mode) ? " is a folder" : " is not a regular file");
  permissions_ = status.st_mode & ACCESSPERMS;
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return;
  const void* const data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file_.get(), 0);
  if (data == MAP_FAILED) base::throw_errno("cannot read ", path);
  bytes_ = {static_cast<const char*>(data), size};
}

void MappedFile::peek(Bytes part, void* to) const {
  if (pread(file_.get(), to, part.size(), part.data() - bytes_.data()) != std::ssize(part))
    throw_error("it became shorter while it was being read");
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

}  // namespace anyccl::release
