#include "release/fatbin/folder_copy.hpp"

#include <sys/stat.h>

#include <map>
#include <vector>

#include "base/error.hpp"
#include "base/files.hpp"
#include "release/fatbin/wheel.hpp"
#include "release/files/folders.hpp"
#include "release/files/mapped_file.hpp"

namespace anyccl::release::fatbin {
namespace {

namespace fs = std::filesystem;

fs::perms permissions_of(const TreeEntry& entry) { return static_cast<fs::perms>(entry.mode & ACCESSPERMS); }

// The original may be private, so nobody else can read the copy until it is whole.
void make_private_folder(const fs::path& path) {
  if (mkdir(path.c_str(), S_IRWXU) != 0) base::throw_errno("cannot make the folder ", path.string());
}

class FolderCopier {
 public:
  FolderCopier(const fs::path& from, fs::path to, const ChangeFile& change)
      : from_(fs::canonical(from)), to_(std::move(to)), change_(change) {}

  std::pair<uint64_t, uint64_t> run(Reporter& reporter) && {
    const std::vector<TreeEntry> entries = list_tree(from_);
    for (const TreeEntry& entry : entries) reporter.advance(static_cast<int64_t>(entry.size), 0);
    make_private_folder(to_);
    std::vector<const TreeEntry*> records;
    for (const TreeEntry& entry : entries) {
      if (entry.is_folder()) {
        make_private_folder(to_ / entry.path);
      } else if (entry.is_link()) {
        fs::create_symlink(target_in_copy(entry), to_ / entry.path);
      } else if (!S_ISREG(entry.mode)) {
        reporter.warn(entry.path + " is a special file, such as a socket or a pipe, and is not copied");
      } else if (is_record(entry.path)) {
        records.push_back(&entry);
      } else {
        copy_regular_file(entry);
      }
      reporter.advance(0, static_cast<int64_t>(entry.size));
    }
    for (const TreeEntry* record : records) copy_record(*record);
    // Folders get their permissions last, since those may forbid writing.
    for (size_t i = entries.size(); i-- > 0;) {
      if (entries[i].is_folder()) fs::permissions(to_ / entries[i].path, permissions_of(entries[i]));
    }
    // A folder can be moved to another parent only if its owner may write to it.
    fs::permissions(to_, fs::status(from_).permissions() | fs::perms::owner_all);
    return sizes_;
  }

 private:
  // Each link leads to the same file as before, or to its copy if that file is in the folder. Without this, the copy
  // could load the original's libraries, or find none. Other links are not resolved, since they may be changed later.
  fs::path target_in_copy(const TreeEntry& link) const {
    fs::path target = fs::read_symlink(from_ / link.path);
    const fs::path home = fs::path(link.path).parent_path();
    if (target.is_relative() && !leads_up((home / target).lexically_normal())) return target;
    const fs::path whole = from_ / home / target;
    const fs::path real = resolved_path(whole.parent_path()) / whole.filename();
    if (!leads_up(real.lexically_normal().lexically_relative(from_))) return real.lexically_relative(from_ / home);
    return target.is_relative() ? real : target;
  }

  static bool leads_up(const fs::path& relative) { return !relative.empty() && *relative.begin() == ".."; }

  void copy_regular_file(const TreeEntry& entry) {
    const fs::path to = to_ / entry.path;
    struct stat status = {};
    if (stat((from_ / entry.path).c_str(), &status) != 0)
      base::throw_errno("cannot read ", (from_ / entry.path).string());
    const auto [first, is_first] = first_names_.try_emplace({status.st_dev, status.st_ino}, entry.path);
    if (!is_first) {
      if (replacements_.contains(first->second)) replacements_[entry.path] = to;
      return fs::create_hard_link(to_ / first->second, to);
    }
    if (change_(entry, to)) {
      replacements_[entry.path] = to;
    } else {
      copy_entry(from_, entry, to);
    }
    finish_file(entry);
  }

  void copy_record(const TreeEntry& entry) {
    const MappedFile record(from_ / entry.path);
    base::replace_file(to_ / entry.path, updated_record(entry.path, record.bytes(), replacements_));
    finish_file(entry);
  }

  void finish_file(const TreeEntry& entry) {
    fs::permissions(to_ / entry.path, permissions_of(entry));
    sizes_.first += entry.size;
    sizes_.second += fs::file_size(to_ / entry.path);
  }

  fs::path from_;
  fs::path to_;
  const ChangeFile& change_;
  std::map<std::pair<dev_t, ino_t>, std::string> first_names_;
  Replacements replacements_;
  std::pair<uint64_t, uint64_t> sizes_;
};

}  // namespace

std::pair<uint64_t, uint64_t> copy_folder(const fs::path& from, const fs::path& to, const ChangeFile& change,
                                          Reporter& reporter) {
  return FolderCopier(from, to, change).run(reporter);
}

}  // namespace anyccl::release::fatbin
