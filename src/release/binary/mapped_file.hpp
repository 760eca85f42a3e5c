#pragma once

#include <sys/types.h>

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

 private:
  Bytes bytes_;
  mode_t permissions_;
};

}  // namespace anyccl::release
