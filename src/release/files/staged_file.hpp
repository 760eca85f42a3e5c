#pragma once

#include "release/files/temporary_file.hpp"
#include "release/support/bytes.hpp"

namespace anyccl::release {

// A file that is written as a TemporaryFile beside its place, and gets its name only once it is complete. Unlike
// base::NewFile, it leaves nothing for good if the process is killed, at the price of listing the folder.
class StagedFile {
 public:
  explicit StagedFile(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const { return size_; }
  void append(Bytes bytes);
  // Throws if anything that was appended could not be written. A commit after this needs no more room on the disk.
  void finish() const;
  // Waits until the content is on the disk, so that a power cut after the commit cannot lose both the old and the new.
  void flush_to_disk() const;
  void commit() const;
  // Commits only if no file has the name yet, and returns whether it did.
  bool commit_if_absent() const;

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  TemporaryFile file_;
  uint64_t size_ = 0;
};

}  // namespace anyccl::release
