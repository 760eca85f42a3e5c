#pragma once

#include <sys/types.h>

#include "base/descriptor.hpp"
#include "release/binary/bytes.hpp"

namespace anyccl::release {

// A regular file, for reading. Its pages cost nothing until they are touched, and never count as private memory.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  Bytes bytes() const { return bytes_; }
  mode_t permissions() const { return permissions_; }

  // Copies a few of its bytes without touching their page. A fault maps sixteen, which is most of the cost of reading
  // headers that lie far apart.
  void peek(Bytes part, void* to) const;

 private:
  base::Descriptor file_;
  Bytes bytes_;
  mode_t permissions_;
};

}  // namespace anyccl::release
