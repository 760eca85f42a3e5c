// Reads and writes compressed tar files as streams.
#pragma once

#include <memory>
#include <optional>

#include "release/files/open_file.hpp"

namespace anyccl::release::artifact {

// The attributes that an artifact keeps of a file. It keeps no owner and no time, and of the mode only the executable
// bit.
struct TarMember {
  enum class Kind { file, folder, symlink, hard_link };

  std::string path;
  Kind kind = Kind::file;
  uint64_t size = 0;
  bool is_executable = false;
  std::string target = {};  // The target of a symbolic or hard link.
};

// Returns the path in its normal form, and throws if it could lead out of a folder. `what` names it in the message, as
// in "the member".
std::string inner_path(std::string_view path, const char* what);

class TarReader {
 public:
  // The compression is detected from the file's first bytes: zstd, xz, gzip, bzip2 or none. Zip files are read too.
  explicit TarReader(const OpenFile& file);
  ~TarReader();

  // Returns the next member, or nothing once the archive has ended and the compression's own checks have passed. Paths
  // and the targets of hard links are relative and normal. Throws for a special file, and for a path that could lead
  // outside.
  std::optional<TarMember> next();
  // Passes the content of the last member to `sink`.
  void read(const Sink& sink);
  // Once next() has returned nothing, tells whether the archive ended with tar's block of zeros. One that was cut
  // between two members, and then compressed, lacks only that.
  bool has_end_marker() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

struct Compression {
  enum class Format { zstd, xz };

  Format format = Format::zstd;
  std::optional<int> level = {};  // By default it is 3 for zstd and 6 for xz.
};

// The same members always give the same bytes, whatever the number of threads.
class TarWriter {
 public:
  TarWriter(Compression compression, Sink sink, unsigned threads);
  // Writes a zip file instead, which can hold no hard link.
  struct Zip {};
  TarWriter(Zip format, Sink sink);
  ~TarWriter();

  // Starts a member. For a file, call write() with its content next.
  void add(const TarMember& member);
  void write(Bytes content);
  void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace anyccl::release::artifact
