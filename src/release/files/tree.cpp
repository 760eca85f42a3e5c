#include "release/files/tree.hpp"

#include <dirent.h>
#include <fcntl.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/files.hpp"
#include "release/files/open_file.hpp"
#include "release/support/error.hpp"

namespace anyccl::release {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kNanoseconds = 1'000'000'000;

TreeEntry entry_of(std::string path, const struct stat& status) {
  if (S_ISDIR(status.st_mode)) return {std::move(path), status.st_mode};
  return {std::move(path), status.st_mode, static_cast<uint64_t>(status.st_size),
          status.st_mtim.tv_sec * kNanoseconds + status.st_mtim.tv_nsec};
}

// Calls stat relative to the folder's descriptor, which is twice as fast as with whole paths.
void add_entries(const fs::path& root, const std::string& folder, const std::function<bool(const std::string&)>& enters,
                 std::vector<TreeEntry>& entries) {
  const std::unique_ptr<DIR, int (*)(DIR*)> items(opendir((root / folder).c_str()), closedir);
  if (!items) throw_error("cannot read ", (root / folder).string(), ": ", base::errno_text(errno));
  while (const dirent* const item = (errno = 0, readdir(items.get()))) {
    const std::string_view name = item->d_name;
    if (name == "." || name == "..") continue;
    std::string path = std::string(folder).append(name);
    struct stat status = {};
    if (fstatat(dirfd(items.get()), item->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0) {
      if (errno == ENOENT) continue;
      base::throw_errno("cannot read ", (root / path).string());
    }
    if (S_ISDIR(status.st_mode) && (!enters || enters(path))) add_entries(root, path + "/", enters, entries);
    entries.push_back(entry_of(std::move(path), status));
  }
  if (errno != 0) base::throw_errno("cannot read ", (root / folder).string());
}

void copy_content(const OpenFile& from, int to, const std::string& name) {
  // With copy_file_range some file systems share the blocks. Others fail or stop early, and the rest is then copied by
  // reading and writing.
  loff_t done = 0;
  while (copy_file_range(from.descriptor(), &done, to, nullptr, size_t{1} << 30, 0) > 0) {
  }
  const auto write = [&](Bytes piece) {
    if (!base::write_all(to, piece)) base::throw_errno("cannot write ", name);
  };
  if (static_cast<uint64_t>(done) < from.size()) from.read(write, static_cast<uint64_t>(done));
}

}  // namespace

std::optional<TreeEntry> find_entry(const fs::path& root, const std::string& path) {
  struct stat status = {};
  if (lstat((root.native() + "/" + path).c_str(), &status) != 0) {
    if (errno != ENOENT && errno != ENOTDIR) base::throw_errno("cannot read ", (root / path).string());
    return std::nullopt;
  }
  return entry_of(path, status);
}

std::vector<TreeEntry> list_tree(const fs::path& root, const std::function<bool(const std::string&)>& enters) {
  std::vector<TreeEntry> entries;
  add_entries(root, "", enters, entries);
  std::ranges::sort(entries, {}, &TreeEntry::path);
  return entries;
}

void set_time(const fs::path& path, int64_t modified) {
  const std::array<timespec, 2> times = {{{0, UTIME_OMIT}, {modified / kNanoseconds, modified % kNanoseconds}}};
  utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
}

void copy_entry(const fs::path& root, const TreeEntry& entry, const fs::path& to) {
  if (entry.is_folder()) return static_cast<void>(fs::create_directory(to));
  if (entry.is_link()) return fs::copy_symlink(root / entry.path, to);
  const OpenFile from(root / entry.path);
  base::Descriptor copy(open(to.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, (entry.mode & 0777) | 0600));
  if (!copy) base::throw_errno("cannot write ", to.string());
  copy_content(from, copy.get(), to);
  if (close(copy.release()) != 0) base::throw_errno("cannot write ", to.string());
  set_time(to, entry.modified);
}

void remove_tree(const fs::path& root) {
  std::error_code error;
  fs::remove_all(root, error);
  if (!error) return;
  if (fs::is_directory(fs::symlink_status(root))) {
    fs::permissions(root, fs::perms::owner_all, fs::perm_options::add);
    for (const fs::path& inner : std::vector<fs::path>(fs::directory_iterator(root), {})) remove_tree(inner);
  }
  fs::remove(root);
}

}  // namespace anyccl::release
