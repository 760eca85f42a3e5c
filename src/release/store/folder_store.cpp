#include "release/store/folder_store.hpp"

#include "base/files.hpp"
#include "release/artifact/checksum.hpp"
#include "release/files/digest.hpp"
#include "release/files/file_lock.hpp"
#include "release/files/folders.hpp"
#include "release/files/tree.hpp"

namespace anyccl::release::store {

namespace {

namespace fs = std::filesystem;

struct FolderUpload : Upload {
  explicit FolderUpload(const fs::path& path) : file(path) {}

  bool commit(bool overwrite) override {
    if (!overwrite) return file.commit_if_absent();
    file.commit();
    return true;
  }

  StagedFile file;
};

class FolderLock : public StoreLock {
 public:
  FolderLock(fs::path path, Reporter& reporter) : path_(std::move(path)) {
    try {
      // Several users may share the store. So each must be able to open the lock, and none may make it a link to a
      // file of another's.
      file_ = lock_file(path_, LOCK_EX, O_NOFOLLOW);
      struct stat status = {};
      if (fstat(file_.get(), &status) == 0 && status.st_nlink == 1) fchmod(file_.get(), 0666);
    } catch (const std::system_error& error) {
      if (!has_no_locks(error.code().value())) throw;
      reporter.warn(base::concat(error.what(), "; pushes at the same moment are not kept apart"));
    }
  }
  ~FolderLock() override { unlink(path_.c_str()); }

 private:
  static bool has_no_locks(int code) { return code == ENOLCK || code == ENOSYS || code == EOPNOTSUPP; }

  fs::path path_;
  base::Descriptor file_;
};

}  // namespace

std::vector<StoredFile> FolderStore::list(const Names& /*groups*/) {
  std::error_code error;
  const fs::directory_iterator entries(folder_, error);
  if (error && error != std::errc::no_such_file_or_directory)
    throw_error("cannot read ", location(), ": ", error.message());
  std::vector<StoredFile> files;
  for (const fs::directory_entry& entry : entries) {
    if (std::optional<StoredFile> file = find(entry.path().filename())) files.push_back(std::move(*file));
  }
  return files;
}

std::vector<StoredFile> FolderStore::list_tree() {
  std::vector<StoredFile> files;
  if (!fs::exists(folder_)) return files;
  for (const TreeEntry& entry : release::list_tree(folder_)) {
    if (std::optional<StoredFile> file = find(entry.path)) files.push_back(std::move(*file));
  }
  return files;
}

std::optional<StoredFile> FolderStore::find(const std::string& name) {
  std::error_code error;
  const uint64_t size = fs::file_size(folder_ / name, error);
  if (error == std::errc::permission_denied) throw_error("cannot read ", location(), ": ", error.message());
  if (error) return std::nullopt;
  const fs::file_time_type time = fs::last_write_time(folder_ / name, error);
  if (error) return std::nullopt;
  return StoredFile{name, size, std::to_string(time.time_since_epoch().count())};
}

std::optional<std::string> FolderStore::read(const std::string& name) {
  constexpr size_t kMostBytes = size_t{64} << 20;
  const fs::path path = folder_ / name;
  std::optional<std::string> content = base::read_file(path, kMostBytes);
  if (!content && errno != ENOENT) throw_error("cannot read ", path.string(), ": ", base::errno_text(errno));
  return content;
}

std::optional<std::string> FolderStore::checksum(const std::string& archive) {
  const std::string name = archive + artifact::kChecksumExtension;
  const std::optional<std::string> text = read(name);
  return text ? std::optional(artifact::parse_checksum(*text, folder_ / name)) : std::nullopt;
}

OpenFile FolderStore::open(const StoredFile& archive) {
  for (;;) {
    OpenFile file(folder_ / archive.name);
    std::optional<std::string> sha256 = checksum(archive.name);
    const Names pending = pending_checksums(archive.name);
    // A push may have finished between those two reads.
    if (!sha256) sha256 = checksum(archive.name);
    if (!sha256 && pending.empty()) {
      if (archive.checksum == StoredFile::Checksum::expected)
        reporter_.warn(file.name() + " has no checksum file, and is not verified");
      return file;
    }
    const std::string actual = sha256_of(file);
    if (actual == sha256 || has(pending, actual)) return file;
    // If the archive has been replaced since it was opened, the checksum is that of its successor.
    if (is_at(file.descriptor(), file.name()))
      artifact::throw_checksum_mismatch(file, actual, sha256 ? *sha256 : pending[0]);
  }
}

Names FolderStore::local_paths(const std::vector<StoredFile>& archives) const {
  Names paths;
  for (const StoredFile& archive : archives) {
    paths.push_back(folder_ / archive.name);
    paths.push_back(folder_ / (archive.name + artifact::kChecksumExtension));
  }
  return paths;
}

std::vector<StoredFile> FolderStore::find_all(const std::string& stem, const Names& extensions) {
  std::vector<StoredFile> files;
  for (const std::string& extension : extensions) {
    if (std::optional<StoredFile> file = find(stem + extension)) files.push_back(std::move(*file));
  }
  return files;
}

std::unique_ptr<Upload> FolderStore::prepare(const std::string& name, const OpenFile& content,
                                             const std::string& sha256, bool replaces) {
  auto upload = std::make_unique<FolderUpload>(folder_ / name);
  Digest digest;
  content.read([&](Bytes piece) {
    upload->file.append(piece);
    digest.add(piece);
    reporter_.advance(0, std::ssize(piece));
  });
  if (digest.hex() != sha256) throw_error(content.name(), " changed while it was being pushed");
  upload->file.finish();
  if (replaces) upload->file.flush_to_disk();
  return upload;
}

std::unique_ptr<Upload> FolderStore::prepare_text(const std::string& name, const std::string& text) {
  auto upload = std::make_unique<FolderUpload>(folder_ / name);
  upload->file.append(text);
  upload->file.finish();
  return upload;
}

Removal FolderStore::remove(const StoredFile& file) {
  const fs::path path = folder_ / file.name;
  if (unlink(path.c_str()) != 0 && errno != ENOENT) base::throw_errno("cannot remove ", path.string());
  return Removal::gone;
}

std::unique_ptr<StoreLock> FolderStore::lock(const std::string& stem) {
  make_folder(folder_);
  auto lock = std::make_unique<FolderLock>(folder_ / (stem + kLockExtension), reporter_);
  remove_abandoned_files(folder_);
  return lock;
}

}  // namespace anyccl::release::store
