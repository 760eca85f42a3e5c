// The files of a snapshot: how they are told apart, read and written.
#pragma once

#include <cstdint>
#include <map>

#include "base/descriptor.hpp"
#include "release/files/digest.hpp"
#include "release/snapshot/paths.hpp"
#include "release/files/tree.hpp"

namespace anyccl::release::snapshot {

enum class Mode : uint8_t { file, program, link };

struct Version {
  bool operator==(const Version&) const = default;

  Mode mode = Mode::file;
  std::string id;  // Git's SHA-1 name for the content, so that a clone can often supply what it once was.
};

using Listing = std::map<std::string, Version>;

std::optional<Version> version_in(const Listing& files, const std::string& path);
// Nothing for a folder, a pipe or the like.
std::optional<Mode> mode_of(const TreeEntry& entry);

// To which content of that size is then added.
Digest begin_id(uint64_t size);
std::string id_of(Bytes content);
std::string id_of_file(const fs::path& path, Mode mode);

// A link's content is its target.
std::string read_content(const fs::path& path, Mode mode);
// Nothing for a file that is binary, or over 64 MiB.
std::optional<std::string> read_if_text(const fs::path& path, Mode mode);

// A file that did not exist.
class OutputFile {
 public:
  OutputFile(fs::path path, Mode mode);
  void append(Bytes bytes);
  void close();

 private:
  fs::path path_;
  Mode mode_;
  base::Descriptor file_;
  std::string link_target_;
};

// In place of what is there.
Version write_content(const fs::path& path, Mode mode, Bytes content);
// To where there is nothing yet. The copy has the present time, so that builds notice it.
Version copy_content(const fs::path& from, const fs::path& to, Mode mode);
// Those that the files need, and `top`.
void make_folders(const fs::path& top, const Names& files);

template <class Value>
Names paths_of(const std::map<std::string, Value>& files) {
  const auto keys = std::views::keys(files);
  return {keys.begin(), keys.end()};
}

}  // namespace anyccl::release::snapshot
