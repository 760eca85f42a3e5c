#include "release/files/digest.hpp"

#include <openssl/evp.h>

#include <array>

namespace anyccl::release {

Digest::Digest(Kind kind) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  const EVP_MD* const method = kind == Kind::md5 ? EVP_md5() : kind == Kind::sha1 ? EVP_sha1() : EVP_sha256();
  if (!context_ || EVP_DigestInit_ex(context_.get(), method, nullptr) != 1)
    throw_error("OpenSSL offers no ", EVP_MD_get0_name(method));
}

void Digest::add(Bytes bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }

std::string Digest::bytes() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_DigestFinal_ex(context_.get(), digest.data(), &size);
  return {digest.begin(), digest.begin() + size};
}

std::string Digest::hex() {
  std::string text;
  for (const char byte : bytes()) text += {"0123456789abcdef"[(byte >> 4) & 15], "0123456789abcdef"[byte & 15]};
  return text;
}

std::string sha256_of(Bytes bytes) {
  Digest digest;
  digest.add(bytes);
  return digest.hex();
}

std::string sha256_of(const OpenFile& file, uint64_t offset, uint64_t size) {
  Digest digest;
  file.read([&](Bytes piece) { digest.add(piece); }, offset, size);
  return digest.hex();
}

}  // namespace anyccl::release
