#include "release/artifact/checksum.hpp"

#include <filesystem>

#include "release/files/digest.hpp"
#include "release/input/text_file.hpp"

namespace anyccl::release::artifact {

std::string parse_checksum(const std::string& text, const std::string& origin) {
  std::string digest = base::lower_case(base::trim(clean_text(text, origin)));
  digest.resize(std::min(digest.size(), digest.find_first_of(" \t\n")));
  if (digest.size() != 64 || digest.find_first_not_of("0123456789abcdef") != std::string::npos)
    throw_error(origin, " does not begin with a SHA-256 digest");
  return digest;
}

void commit_with_checksum(base::NewFile& archive, const std::string& path, const std::string& sha256) {
  // Remove the old checksum first. After a crash, an archive with no checksum is better than one with a wrong checksum.
  std::filesystem::remove(path + kChecksumExtension);
  archive.commit();
  base::replace_file(path + kChecksumExtension, sha256 + "\n");
}

std::optional<std::string> read_checksum(const std::string& archive) {
  const std::string path = archive + kChecksumExtension;
  if (!std::filesystem::exists(path)) return std::nullopt;
  return parse_checksum(read_text_file(path), path);
}

void verify_checksum(const OpenFile& archive, const std::string& sha256) {
  const std::string actual = sha256_of(archive);
  if (actual != sha256)
    throw_error(archive.name(), " does not match its checksum: its SHA-256 is ", actual, ", not ", sha256);
}

OpenFile open_archive(const std::string& path) {
  OpenFile archive(path);
  if (const std::optional<std::string> sha256 = read_checksum(path)) verify_checksum(archive, *sha256);
  return archive;
}

}  // namespace anyccl::release::artifact
