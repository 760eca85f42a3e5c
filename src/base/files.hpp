#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"

namespace anyccl::base {

// These read to the end of the file, or stop soon after they have `enough` bytes. If the file cannot be read they
// return std::nullopt, and errno says why.
std::optional<std::string> read_file(const std::string& path, size_t enough = SIZE_MAX);
std::optional<std::string> read_all(int fd, size_t enough = SIZE_MAX);

// Returns false, with errno set, if not everything could be written.
bool write_all(int fd, std::string_view bytes);

// A file that is written under a temporary name in its final folder, and renamed by commit(). Readers thus never see it
// half written. If it is not committed, the destructor removes it.
class NewFile {
 public:
  // Without `permissions`, the file gets those that the umask allows.
  explicit NewFile(std::string path, std::optional<mode_t> permissions = std::nullopt);
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;
  ~NewFile();

  void append(std::string_view bytes);
  void overwrite(uint64_t offset, std::string_view bytes);
  uint64_t size() const { return size_; }

  // After flush(), what has been written so far can be read at this path.
  const std::string& temporary_path() const { return temporary_; }
  void flush();
  // Throws if anything that was appended could not be written. A commit after this needs no more room on the disk.
  void finish();
  // Waits until the content is on the disk, so that a power cut after the commit cannot lose both the old and the new.
  void flush_to_disk();
  void commit();
  // Commits only if no file has the final name yet, and returns whether it did.
  bool commit_if_absent();

 protected:
  // Writes into the empty file `temporary`, which is open as `fd`. That descriptor stays the caller's.
  NewFile(std::string path, std::string temporary, int fd);

 private:
  std::string path_;
  std::string temporary_;
  Descriptor file_;
  std::string buffer_;
  uint64_t size_ = 0;
};

// Replaces a file through a NewFile, so that a reader sees either the old content or the new. If `path` is a device, a
// pipe or a symbolic link, it is opened and written directly.
void replace_file(const std::string& path, std::string_view content);

// Throws if `path` cannot be written, so that a command can fail before long work instead of after it. An empty path
// means that no file is wanted, and is accepted.
void expect_writable(const std::string& path);

// Returns the sorted paths under `directory` that match the glob `pattern`. Wildcards in `directory` itself are taken
// literally.
std::vector<std::string> find_paths(const std::string& directory, std::string_view pattern);

}  // namespace anyccl::base
