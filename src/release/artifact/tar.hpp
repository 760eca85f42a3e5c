// Compressed tar files, as streams.
#pragma once

#include <memory>
#include <optional>

#include "release/files/open_file.hpp"

namespace anyccl::release::artifact {

// All that an artifact keeps of a file: no owner, no time, and of its mode only whether it can be run.
struct Member {
  enum class Kind { file, folder, symlink, hard_link };

  std::string path;
  Kind kind = Kind::file;
  uint64_t size = 0;
  bool is_executable = false;
  std::string target = {};  // Of either link.
};

// The path in its normal form. Refuses one that could lead out of a folder; `what` is such as "the member".
std::string inner_path(std::string_view path, const char* what);

class TarReader {
 public:
  // The file's first bytes tell its compression: zstd, xz, gzip, bzip2 or none. It reads a zip file too.
  explicit TarReader(const OpenFile& file);
  ~TarReader();

  // Paths, and the targets of hard links, are relative and normal; any that could lead outside is refused, as is a
  // special file. Nothing at the end, once the compression's own checks have passed.
  std::optional<Member> next();
  // The content of the last member.
  void read(const Sink& sink);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

enum class Compression { zstd, xz };

// The same members give the same bytes, on any number of cores.
class TarWriter {
 public:
  TarWriter(Compression compression, Sink sink, unsigned threads);
  ~TarWriter();

  // A file's content follows through write().
  void add(const Member& member);
  void write(Bytes content);
  void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace anyccl::release::artifact
