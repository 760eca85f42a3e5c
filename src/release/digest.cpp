#include "release/digest.hpp"

#include <openssl/evp.h>

#include <array>

namespace anyccl::release {

Digest::Digest(Kind kind) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (!context_ || EVP_DigestInit_ex(context_.get(), kind == Kind::md5 ? EVP_md5() : EVP_sha256(), nullptr) != 1)
    refuse("OpenSSL offers no ", kind == Kind::md5 ? "MD5" : "SHA-256");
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
  for (const char byte : bytes()) text += base::hex(static_cast<unsigned char>(byte)).substr(14);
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
