// Identifies, reads and writes the files of a snapshot.
#pragma once

#include <cstdint>
#include <map>

#include "base/descriptor.hpp"
#include "release/files/digest.hpp"
#include "release/files/tree.hpp"
#include "release/snapshot/paths.hpp"

namespace anyccl::release::snapshot {

enum class FileMode : uint8_t { file, program, link };

struct FileVersion {
  bool operator==(const FileVersion&) const = default;

  FileMode mode = FileMode::file;
  std::string id;  // Git's SHA-1 id of the content. With it, a clone can often supply the original of a patched file.
};

using FileListing = std::map<std::string, FileVersion>;

std::optional<FileVersion> version_in(const FileListing& files, const std::string& path);
// Returns nothing for a folder, a pipe or another special file.
std::optional<FileMode> mode_of(const TreeEntry& entry);

// Starts the digest that gives a blob's id. The caller then adds `size` bytes of content.
Digest begin_id(uint64_t size);
std::string id_of(Bytes content);
std::string id_of_file(const fs::path& path, FileMode mode);

// The content of a link is its target.
std::string read_content(const fs::path& path, FileMode mode);
// Returns nothing for a file that is binary or larger than 64 MiB.
std::optional<std::string> read_if_text(const fs::path& path, FileMode mode);

// Writes a file or a link that does not exist yet.
class OutputFile {
 public:
  OutputFile(fs::path path, FileMode mode);
  void append(Bytes bytes);
  void close();

 private:
  fs::path path_;
  FileMode mode_;
  base::Descriptor file_;
  std::string link_target_;
};

// Writes a file or a link, and replaces any that is there.
FileVersion write_content(const fs::path& path, FileMode mode, Bytes content);
// `to` must not exist yet. The copy gets the current time, so that builds notice it.
FileVersion copy_content(const fs::path& from, const fs::path& to, FileMode mode);
// Creates `top`, and the folders below it that the files need.
void make_folders(const fs::path& top, const Names& files);

template <class Value>
Names paths_of(const std::map<std::string, Value>& files) {
  const auto keys = std::views::keys(files);
  return {keys.begin(), keys.end()};
}

}  // namespace anyccl::release::snapshot
