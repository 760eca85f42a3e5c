#pragma once

#include <sys/types.h>

#include "base/descriptor.hpp"
#include "release/support/bytes.hpp"

namespace anyccl::release {

// A regular file that is mapped for reading. Its pages cost nothing until they are touched, and never count as private
// memory.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  Bytes bytes() const { return bytes_; }
  mode_t permissions() const { return permissions_; }

  // Copies a few of its bytes with pread, without touching their page. A page fault maps sixteen pages, which would be
  // most of the cost of reading headers that lie far apart.
  void peek(Bytes part, void* to) const;

 private:
  base::Descriptor file_;
  Bytes bytes_;
  mode_t permissions_;
};

// Does what read() does. If `source` is given, `bytes` must lie in it, and they are read with MappedFile::peek.
template <class Value>
Value peek(Bytes bytes, uint64_t offset, std::string_view what, const MappedFile* source) {
  if (source == nullptr) return read<Value>(bytes, offset, what);
  Value value{};
  source->peek(slice(bytes, offset, sizeof value, what), &value);
  return value;
}

}  // namespace anyccl::release
