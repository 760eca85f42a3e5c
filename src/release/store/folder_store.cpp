#include "release/store/folder_store.hpp"

#include "base/files.hpp"
#include "release/artifact/checksum.hpp"
#include "release/folders.hpp"

namespace anyccl::release::store {

namespace fs = std::filesystem;

std::vector<StoredFile> FolderStore::list(const Names& /*groups*/) {
  std::error_code error;
  const fs::directory_iterator entries(folder_, error);
  if (error && error != std::errc::no_such_file_or_directory) refuse("cannot read ", location(), ": ", error.message());
  std::vector<StoredFile> files;
  for (const fs::directory_entry& entry : entries) {
    const uint64_t size = entry.file_size(error);
    if (!error) files.push_back({entry.path().filename(), size});
  }
  return files;
}

std::optional<std::string> FolderStore::checksum(const std::string& archive) {
  return artifact::read_checksum(folder_ / archive);
}

OpenFile FolderStore::open(const StoredFile& archive) {
  OpenFile file(folder_ / archive.name);
  if (const std::optional<std::string> sha256 = checksum(archive.name)) {
    artifact::verify_checksum(file, *sha256);
  } else {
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
