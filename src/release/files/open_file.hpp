#pragma once

#include <cstdint>
#include <limits>

#include "base/descriptor.hpp"
#include "release/support/bytes.hpp"

namespace anyccl::release {

// A regular file that is read in pieces. It stays readable even if it is unlinked, as the download cache may do.
class OpenFile {
 public:
  explicit OpenFile(const std::string& path);
  OpenFile(std::string name, base::Descriptor file) : name_(std::move(name)), file_(std::move(file)) {}

  const std::string& name() const { return name_; }
  int descriptor() const { return file_.get(); }
  uint64_t size() const;
  std::string content() const;
  // Returns the number of bytes read, which is less than `size` only at the end of the file.
  size_t read_at(uint64_t offset, char* to, size_t size) const;
  // Passes the content to `sink`, and returns the number of bytes passed.
  uint64_t read(const Sink& sink, uint64_t offset = 0, uint64_t at_most = std::numeric_limits<uint64_t>::max()) const;

 private:
  std::string name_;
  base::Descriptor file_;
};

}  // namespace anyccl::release
