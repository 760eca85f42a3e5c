#include "base/files.hpp"

#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>

#include <array>
#include <cstdio>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/kept_descriptor.hpp"
#include "base/scope_exit.hpp"

namespace anyccl::base {
namespace {

// The final rename would replace a device such as /dev/null with a regular file.
void expect_regular_or_absent(const std::string& path) {
  struct stat existing = {};
  if (stat(path.c_str(), &existing) == 0 && !S_ISREG(existing.st_mode))
    throw std::runtime_error(concat("cannot write ", path, ": it is not a regular file"));
}

int duplicate(int fd) { return fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1); }

}  // namespace

std::optional<std::string> read_all(int fd, size_t enough) {
  std::string content;
  std::array<char, 16384> block{};
  while (content.size() < enough) {
    const ssize_t got = TEMP_FAILURE_RETRY(read(fd, block.data(), block.size()));
    if (got < 0) return std::nullopt;
    if (got == 0) break;
    content.append(block.data(), static_cast<size_t>(got));
  }
  return content;
}

std::optional<std::string> read_file(const std::string& path, size_t enough) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file ? read_all(file.get(), enough) : std::nullopt;
}

bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(static_cast<size_t>(written));
  }
  return true;
}

NewFile::NewFile(std::string path, std::optional<mode_t> permissions)
    : path_(std::move(path)), temporary_(path_ + ".tmp-" + hex(random_token())) {
  expect_regular_or_absent(path_);
  file_ = above_standard_streams(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file_) throw_errno("cannot write ", path_);
  if (permissions) fchmod(file_.get(), *permissions);
}

NewFile::NewFile(std::string path, std::string temporary, int fd)
    : path_(std::move(path)), temporary_(std::move(temporary)), file_(duplicate(fd)) {
  if (!file_) throw_errno("cannot write ", path_);
  expect_regular_or_absent(path_);
}

NewFile::~NewFile() { unlink(temporary_.c_str()); }

void NewFile::append(std::string_view bytes) {
  constexpr size_t kBufferBytes = size_t{64} << 10;
  size_ += bytes.size();
  if (buffer_.size() + bytes.size() > kBufferBytes) flush();
  if (bytes.size() <= kBufferBytes) {
    buffer_ += bytes;
  } else if (!write_all(file_.get(), bytes)) {
    throw_errno("cannot write ", path_);
  }
}

void NewFile::overwrite(uint64_t offset, std::string_view bytes) {
  flush();
  if (pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)) != std::ssize(bytes))
    throw_errno("cannot write ", path_);
}

void NewFile::flush() {
  if (!write_all(file_.get(), buffer_)) throw_errno("cannot write ", path_);
  buffer_.clear();
}

// A network file system may report a full disk only when a descriptor is closed.
void NewFile::finish() {
  flush();
  if (close(duplicate(file_.get())) != 0) throw_errno("cannot write ", path_);
}

void NewFile::flush_to_disk() {
  flush();
  if (fdatasync(file_.get()) != 0 && errno != EINVAL) throw_errno("cannot write ", path_);
}

void NewFile::commit() {
  flush();
  if (close(file_.release()) != 0 || rename(temporary_.c_str(), path_.c_str()) != 0)
    throw_errno("cannot write ", path_);
}

bool NewFile::commit_if_absent() {
  flush();
  if (close(file_.release()) != 0) throw_errno("cannot write ", path_);
  // Some file systems support only RENAME_NOREPLACE, and NFS supports only hard links, so both are tried.
  if (renameat2(AT_FDCWD, temporary_.c_str(), AT_FDCWD, path_.c_str(), RENAME_NOREPLACE) == 0) return true;
  if (errno != EEXIST && link(temporary_.c_str(), path_.c_str()) == 0) return true;
  if (errno != EEXIST) throw_errno("cannot write ", path_);
  return false;
}

void replace_file(const std::string& path, std::string_view content) {
  struct stat existing = {};
  if (lstat(path.c_str(), &existing) == 0 && !S_ISREG(existing.st_mode)) {
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (!file || !write_all(file.get(), content)) throw_errno("cannot write ", path);
    return;
  }
  NewFile file(path);
  file.append(content);
  file.commit();
}

void expect_writable(const std::string& path) {
  if (path.empty() || access(path.c_str(), W_OK) == 0) return;
  const std::string folder = path.substr(0, path.rfind('/') + 1) + ".";
  if (access(folder.c_str(), W_OK) != 0) throw_errno("cannot write ", path);
}

std::vector<std::string> find_paths(const std::string& directory, std::string_view pattern) {
  std::string whole;
  for (const char c : directory) {
    if (std::string_view("*?[\\").find(c) != std::string_view::npos) whole += '\\';
    whole += c;
  }
  whole.append("/").append(pattern);
  glob_t found = {};
  const ScopeExit release([&] { globfree(&found); });
  if (glob(whole.c_str(), 0, nullptr, &found) != 0) return {};
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

}  // namespace anyccl::base
