#include "release/snapshot/content.hpp"

#include <fcntl.h>

#include <set>

#include "base/error.hpp"
#include "base/files.hpp"
#include "release/files/folders.hpp"

namespace anyccl::release::snapshot {

std::optional<FileVersion> version_in(const FileListing& files, const std::string& path) {
  const auto found = files.find(path);
  return found != files.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<FileMode> mode_of(const TreeEntry& entry) {
  if (entry.is_link()) return FileMode::link;
  if (!S_ISREG(entry.mode)) return std::nullopt;
  return (entry.mode & S_IXUSR) != 0 ? FileMode::program : FileMode::file;
}

Digest begin_id(uint64_t size) {
  Digest digest(Digest::Kind::sha1);
  digest.add("blob " + std::to_string(size) + '\0');
  return digest;
}

std::string id_of(Bytes content) {
  Digest digest = begin_id(content.size());
  digest.add(content);
  return digest.hex();
}

std::string id_of_file(const fs::path& path, FileMode mode) {
  if (mode == FileMode::link) return id_of(read_content(path, mode));
  const OpenFile file(path);
  const uint64_t size = file.size();
  Digest digest = begin_id(size);
  file.read([&](Bytes piece) { digest.add(piece); }, 0, size);
  return digest.hex();
}

std::string read_content(const fs::path& path, FileMode mode) {
  return mode == FileMode::link ? fs::read_symlink(path).string() : OpenFile(path).content();
}

std::optional<std::string> read_if_text(const fs::path& path, FileMode mode) {
  constexpr uint64_t kMostBytes = 64 << 20;
  constexpr size_t kBytesThatGitLooksAt = 8000;
  if (mode == FileMode::link) return read_content(path, mode);
  const OpenFile file(path);
  if (file.size() > kMostBytes) return std::nullopt;
  std::string content = file.content();
  if (std::string_view(content).substr(0, kBytesThatGitLooksAt).find('\0') != std::string::npos) return std::nullopt;
  return content;
}

OutputFile::OutputFile(fs::path path, FileMode mode) : path_(std::move(path)), mode_(mode) {
  if (mode == FileMode::link) return;
  file_.reset(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode == FileMode::program ? 0755 : 0644));
  if (!file_) base::throw_errno("cannot write ", path_.string());
}

void OutputFile::append(Bytes bytes) {
  if (mode_ == FileMode::link) {
    link_target_ += bytes;
  } else if (!base::write_all(file_.get(), bytes)) {
    base::throw_errno("cannot write ", path_.string());
  }
}

void OutputFile::close() {
  if ((mode_ == FileMode::link ? symlink(link_target_.c_str(), path_.c_str()) : ::close(file_.release())) != 0)
    base::throw_errno("cannot write ", path_.string());
}

FileVersion write_content(const fs::path& path, FileMode mode, Bytes content) {
  unlink(path.c_str());
  OutputFile file(path, mode);
  file.append(content);
  file.close();
  return {mode, id_of(content)};
}

FileVersion copy_content(const fs::path& from, const fs::path& to, FileMode mode) {
  if (mode == FileMode::link) return write_content(to, mode, read_content(from, mode));
  const OpenFile original(from);
  const uint64_t size = original.size();
  Digest digest = begin_id(size);
  OutputFile copy(to, mode);
  const auto take = [&](Bytes piece) {
    digest.add(piece);
    copy.append(piece);
  };
  if (original.read(take, 0, size) != size) throw_error(from.string(), " changed while it was being read");
  copy.close();
  return {mode, digest.hex()};
}

void make_folders(const fs::path& top, const Names& files) {
  make_folder(top);
  std::set<std::string_view> folders;
  for (const std::string& file : files) {
    for (auto folder = folder_of(file); !folder.empty() && folders.insert(folder).second;) folder = folder_of(folder);
  }
  for (const std::string_view folder : folders) {
    const fs::path path = top / folder;
    if (mkdir(path.c_str(), 0755) != 0 && errno != EEXIST) base::throw_errno("cannot make the folder ", path.string());
  }
}

}  // namespace anyccl::release::snapshot
