#include "release/artifact/checksum.hpp"

#include <sys/file.h>

#include "release/files/digest.hpp"
#include "release/files/folders.hpp"
#include "release/input/text_file.hpp"

namespace anyccl::release::artifact {

std::string parse_checksum(const std::string& text, const std::string& origin) {
  std::string digest = base::lower_case(base::trim(clean_text(text, origin)));
  digest.resize(std::min(digest.size(), digest.find_first_of(" \t\n")));
  if (digest.size() != 64 || digest.find_first_not_of("0123456789abcdef") != std::string::npos)
    throw_error(origin, " does not begin with a SHA-256 digest");
  return digest;
}

void commit_with_checksum(StagedFile& archive, const std::string& checksum_path, const std::string& digest) {
  namespace fs = std::filesystem;
  StagedFile checksum(checksum_path);
  checksum.append(digest + "\n");
  checksum.finish();
  archive.finish();
  const fs::path folder = fs::absolute(checksum_path).parent_path();
  const ScratchFolder scratch(folder);
  const fs::path old_checksum = scratch.path() / "old";
  const base::Descriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  TEMP_FAILURE_RETRY(flock(lock.get(), LOCK_EX));
  // The old checksum goes first. After a crash, an archive with no checksum is better than one with a wrong checksum.
  const bool had_checksum = fs::exists(checksum_path);
  if (had_checksum) fs::rename(checksum_path, old_checksum);
  try {
    archive.commit();
  } catch (const std::exception&) {
    std::error_code ignored;
    if (had_checksum) fs::rename(old_checksum, checksum_path, ignored);
    throw;
  }
  checksum.commit();
}

std::optional<std::string> read_checksum(const std::string& archive) {
  const std::string path = archive + kChecksumExtension;
  if (!std::filesystem::exists(path)) return std::nullopt;
  return parse_checksum(read_text_file(path), path);
}

void throw_checksum_mismatch(const OpenFile& archive, const std::string& actual, const std::string& sha256) {
  throw_error(archive.name(), " does not match its checksum: its SHA-256 is ", actual, ", not ", sha256);
}

void verify_checksum(const OpenFile& archive, const std::string& sha256) {
  const std::string actual = sha256_of(archive);
  if (actual != sha256) throw_checksum_mismatch(archive, actual, sha256);
}

OpenFile open_archive(const std::string& path) {
  OpenFile archive(path);
  if (const std::optional<std::string> sha256 = read_checksum(path)) verify_checksum(archive, *sha256);
  return archive;
}

}  // namespace anyccl::release::artifact
