#pragma once

#include <memory>

#include "release/files/open_file.hpp"

struct evp_md_ctx_st;

namespace anyccl::release {

class Digest {
 public:
  enum class Kind { md5, sha1, sha256 };

  explicit Digest(Kind kind = Kind::sha256);
  void add(Bytes bytes);
  // Either ends the digest.
  std::string bytes();
  std::string hex();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

// In lower-case hexadecimal.
std::string sha256_of(Bytes bytes);
std::string sha256_of(const OpenFile& file, uint64_t offset = 0, uint64_t size = std::numeric_limits<uint64_t>::max());

}  // namespace anyccl::release
