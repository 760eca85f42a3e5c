#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"

namespace anyccl::base {

// Nothing if the file cannot be read; errno then says why. It stops soon after it has `enough` bytes.
std::optional<std::string> read_file(const std::string& path, size_t enough = SIZE_MAX);
std::optional<std::string> read_all(int fd, size_t enough = SIZE_MAX);

// False, with errno set, if not everything was written.
bool write_all(int fd, std::string_view bytes);

// A file that is written beside its place, and gets its name only with commit().
class NewFile {
 public:
  // Without `permissions` it has the default ones.
  explicit NewFile(std::string path, std::optional<mode_t> permissions = std::nullopt);
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;
  ~NewFile();

  void append(std::string_view bytes);
  void overwrite(uint64_t offset, std::string_view bytes);
  uint64_t size() const { return size_; }

  // After flush(), the content can be read there.
  const std::string& temporary_path() const { return temporary_; }
  void flush();
  void commit();
  // False if the name is taken.
  bool commit_if_absent();

 private:
  std::string path_;
  std::string temporary_;
  Descriptor file_;
  std::string buffer_;
  uint64_t size_ = 0;
};

// Writes beside `path` and renames, so that a reader sees the old content or the new. A device or pipe is written as
// is.
void replace_file(const std::string& path, std::string_view content);

// Throws now if a file could not be written after long work. An empty path stands for no file.
void expect_writable(const std::string& path);

// What matches the wildcards of `pattern` under `directory`, whose own name is taken literally. Sorted.
std::vector<std::string> find_paths(const std::string& directory, std::string_view pattern);

}  // namespace anyccl::base
