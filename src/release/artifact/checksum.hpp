// Reads and writes the file ARCHIVE.sha256sum that lies beside each archive.
#pragma once

#include <optional>

#include "release/files/open_file.hpp"
#include "release/files/staged_file.hpp"

namespace anyccl::release::artifact {

inline constexpr const char* kChecksumExtension = ".sha256sum";

// Returns the digest in the text of a checksum file. A file name may follow the digest.
std::string parse_checksum(const std::string& text, const std::string& origin);
// Returns the digest from an archive's checksum file, if it has one.
std::optional<std::string> read_checksum(const std::string& archive);
// Gives the archive its name, and writes its digest to `checksum_path`. Whatever fails, and whoever else does the same
// at that moment, no archive is left beside the checksum of another.
void commit_with_checksum(StagedFile& archive, const std::string& checksum_path, const std::string& digest);
[[noreturn]] void throw_checksum_mismatch(const OpenFile& archive, const std::string& actual,
                                          const std::string& sha256);
// Throws if the archive has another digest.
void verify_checksum(const OpenFile& archive, const std::string& sha256);
// Opens an archive, and verifies it if it has a checksum file.
OpenFile open_archive(const std::string& path);

}  // namespace anyccl::release::artifact
