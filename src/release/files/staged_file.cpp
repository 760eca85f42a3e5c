#include "release/files/staged_file.hpp"

#include <fcntl.h>

#include <cstdio>

#include "base/error.hpp"
#include "base/files.hpp"

namespace anyccl::release {

StagedFile::StagedFile(const std::filesystem::path& path) : path_(path), file_(path.parent_path()) {
  // The rename would replace a device such as /dev/null with a regular file.
  if (const std::filesystem::file_status found = status(path); exists(found) && !is_regular_file(found))
    throw_error("cannot write ", path.string(), ": it is not a regular file");
}

void StagedFile::fail() const { base::throw_errno("cannot write ", path_.string()); }

void StagedFile::append(Bytes bytes) {
  if (!base::write_all(file_.descriptor(), bytes)) fail();
  size_ += bytes.size();
}

// A network file system may report a full disk only when a descriptor is closed. A copy is closed, to keep the lock.
void StagedFile::finish() const {
  if (close(fcntl(file_.descriptor(), F_DUPFD_CLOEXEC, 0)) != 0) fail();
}

void StagedFile::flush_to_disk() const {
  if (fdatasync(file_.descriptor()) != 0 && errno != EINVAL) fail();
}

void StagedFile::commit() const {
  finish();
  if (rename(file_.path().c_str(), path_.c_str()) != 0) fail();
}

bool StagedFile::commit_if_absent() const {
  finish();
  const char* temporary = file_.path().c_str();
  if (renameat2(AT_FDCWD, temporary, AT_FDCWD, path_.c_str(), RENAME_NOREPLACE) == 0) return true;
  // NFS has no such rename, but a hard link also fails if the name is taken.
  if (errno != EEXIST && link(temporary, path_.c_str()) == 0) return true;
  if (errno != EEXIST) fail();
  return false;
}

}  // namespace anyccl::release
