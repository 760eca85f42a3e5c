// The file ARCHIVE.sha256sum beside each archive.
#pragma once

#include <optional>

#include "base/files.hpp"
#include "release/files/open_file.hpp"

namespace anyccl::release::artifact {

inline constexpr const char* kChecksumExtension = ".sha256sum";

// The digest in such a file's text, which may go on with a file name.
std::string parse_checksum(const std::string& text, const std::string& origin);
// The digest in the file beside an archive, if there is one.
std::optional<std::string> read_checksum(const std::string& archive);
void commit_with_checksum(base::NewFile& archive, const std::string& path, const std::string& sha256);
// Refuses content that has another digest.
void verify_checksum(const OpenFile& archive, const std::string& sha256);
// Opens an archive, and verifies it if it has a checksum file.
OpenFile open_archive(const std::string& path);

}  // namespace anyccl::release::artifact
