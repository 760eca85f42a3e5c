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
  // Both return the result and finish the digest, so nothing can be added afterwards.
  std::string bytes();
  std::string hex();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

// Both return the digest in lower-case hexadecimal.
std::string sha256_of(Bytes bytes);
std::string sha256_of(const OpenFile& file, uint64_t offset = 0, uint64_t size = std::numeric_limits<uint64_t>::max());

}  // namespace anyccl::release
