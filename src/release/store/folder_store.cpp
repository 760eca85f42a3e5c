#include "release/store/folder_store.hpp"

#include "base/files.hpp"
#include "release/artifact/checksum.hpp"
#include "release/files/folders.hpp"
#include "release/files/tree.hpp"

namespace anyccl::release::store {

namespace fs = std::filesystem;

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
  return StoredFile{name, size, std::to_string(fs::last_write_time(folder_ / name).time_since_epoch().count())};
}

std::optional<std::string> FolderStore::checksum(const std::string& archive) {
  return artifact::read_checksum(folder_ / archive);
}

OpenFile FolderStore::open(const StoredFile& archive) {
  OpenFile file(folder_ / archive.name);
  if (const std::optional<std::string> sha256 = checksum(archive.name)) {
    artifact::verify_checksum(file, *sha256);
  } else if (archive.checksum == StoredFile::Checksum::expected) {
    reporter_.warn(file.name() + " has no checksum file, and is not verified");
  }
  return file;
}

bool FolderStore::put(const std::string& name, const OpenFile& content, const std::string& /*sha256*/, bool overwrite) {
  make_folder(folder_);
  base::NewFile copy(folder_ / name);
  content.read([&](Bytes piece) {
    copy.append(piece);
    reporter_.advance(0, std::ssize(piece));
  });
  if (!overwrite) return copy.commit_if_absent();
  copy.commit();
  return true;
}

}  // namespace anyccl::release::store
