#include "release/files/temporary_file.hpp"

#include "base/files.hpp"
#include "release/files/file_lock.hpp"
#include "release/files/folders.hpp"
#include "release/files/tree.hpp"

namespace anyccl::release {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTemporaryPrefix = ".anyccl-tmp-";

fs::path folder_beside(const fs::path& file) { return file.string() + ".d"; }

// Returns false if the folder cannot be removed. The file then stays too, so that a later command tries again.
bool remove_with_folder(const fs::path& file) noexcept try {
  remove_tree(folder_beside(file));
  return unlink(file.c_str()) == 0;
} catch (const std::exception&) {
  return false;
}

}  // namespace

void remove_abandoned_files(const fs::path& folder) {
  for (const std::string& path : base::find_paths(folder, kTemporaryPrefix + std::string(base::hex(0).size(), '?'))) {
    const base::Descriptor file(open(path.c_str(), O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    struct stat status = {};
    if (!file || fstat(file.get(), &status) != 0 || status.st_uid != geteuid()) continue;
    if (flock(file.get(), LOCK_EX | LOCK_NB) == 0 && is_at(file.get(), path)) remove_with_folder(path);
  }
}

TemporaryFile::TemporaryFile(const fs::path& folder) {
  const fs::path parent = folder.empty() ? "." : folder;
  make_folder(parent);
  remove_abandoned_files(parent);
  // Another process may take the file for abandoned before it is locked here. On a file system without locks, flock
  // fails for that process too, so nothing is ever removed.
  do {
    path_ = parent / (kTemporaryPrefix + base::hex(base::random_token()));
    file_.reset(open(path_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (!file_) base::throw_errno("cannot write in ", parent.string());
  } while (TEMP_FAILURE_RETRY(flock(file_.get(), LOCK_EX)) == 0 && access(path_.c_str(), F_OK) != 0 && errno == ENOENT);
}

TemporaryFile::~TemporaryFile() { remove_with_folder(path_); }

fs::path TemporaryFile::make_folder_beside() const {
  fs::path folder = folder_beside(path_);
  make_folder(folder);
  return folder;
}

}  // namespace anyccl::release
