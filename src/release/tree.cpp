#include "release/tree.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/files.hpp"
#include "release/open_file.hpp"
#include "release/refusal.hpp"

namespace anyccl::release {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kNanoseconds = 1'000'000'000;

void add_entries(const fs::path& root, const std::string& folder, std::vector<TreeEntry>& entries) {
  std::error_code error;
  const fs::directory_iterator items(root / folder, error);
  if (error) refuse("cannot read ", (root / folder).string(), ": ", error.message());
  for (const fs::directory_entry& item : items) {
    const std::optional<TreeEntry> entry = find_entry(root, folder + item.path().filename().string());
    if (!entry) continue;
    entries.push_back(*entry);
    if (entry->is_folder()) add_entries(root, entry->path + "/", entries);
  }
}

void copy_content(const OpenFile& from, int to, const std::string& name) {
  // Some file systems share the blocks; others refuse, or report an end too early.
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
  if (S_ISDIR(status.st_mode)) return TreeEntry{path, status.st_mode};
  return TreeEntry{path, status.st_mode, static_cast<uint64_t>(status.st_size),
                   status.st_mtim.tv_sec * kNanoseconds + status.st_mtim.tv_nsec};
}

std::vector<TreeEntry> list_tree(const fs::path& root) {
  std::vector<TreeEntry> entries;
  add_entries(root, "", entries);
  std::ranges::sort(entries, {}, &TreeEntry::path);
  return entries;
}

void copy_entry(const fs::path& root, const TreeEntry& entry, const fs::path& to) {
  if (entry.is_folder()) return static_cast<void>(fs::create_directory(to));
  if (entry.is_link()) return fs::copy_symlink(root / entry.path, to);
  const OpenFile from(root / entry.path);
  base::Descriptor copy(open(to.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, (entry.mode & 0777) | 0600));
  if (!copy) base::throw_errno("cannot write ", to.string());
  copy_content(from, copy.get(), to);
  const std::array<timespec, 2> times = {{{0, UTIME_OMIT}, {entry.modified / kNanoseconds, entry.modified % kNanoseconds}}};
  futimens(copy.get(), times.data());
  if (close(copy.release()) != 0) base::throw_errno("cannot write ", to.string());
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
