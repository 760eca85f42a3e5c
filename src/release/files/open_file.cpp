#include "release/files/open_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <memory>

#include "base/error.hpp"

namespace anyccl::release {

// Without O_NONBLOCK, opening a pipe would wait for a writer.
OpenFile::OpenFile(const std::string& path)
    : name_(path), file_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status = {};
  if (!file_ || fstat(file_.get(), &status) != 0) throw_error("cannot read ", path, ": ", base::errno_text(errno));
  if (!S_ISREG(status.st_mode)) throw_error("cannot read ", path, ": it is not a regular file");
}

uint64_t OpenFile::size() const {
  struct stat status = {};
  if (fstat(file_.get(), &status) != 0) base::throw_errno("cannot read ", name_);
  return static_cast<uint64_t>(status.st_size);
}

std::string OpenFile::content() const {
  std::string bytes(size(), '\0');
  bytes.resize(read_at(0, bytes.data(), bytes.size()));
  return bytes;
}

size_t OpenFile::read_at(uint64_t offset, char* to, size_t size) const {
  size_t filled = 0;
  while (filled < size) {
    const ssize_t got =
        TEMP_FAILURE_RETRY(pread(file_.get(), to + filled, size - filled, static_cast<off_t>(offset + filled)));
    if (got < 0) base::throw_errno("cannot read ", name_);
    if (got == 0) break;
    filled += static_cast<size_t>(got);
  }
  return filled;
}

uint64_t OpenFile::read(const Sink& sink, uint64_t offset, uint64_t at_most) const {
  const size_t block_size = std::min<uint64_t>(at_most, 256 << 10);
  const auto block = std::make_unique_for_overwrite<char[]>(block_size);
  uint64_t done = 0;
  while (const size_t got = read_at(offset + done, block.get(), std::min<uint64_t>(block_size, at_most - done))) {
    sink({block.get(), got});
    done += got;
  }
  return done;
}

}  // namespace anyccl::release
