#pragma once

#include "release/artifact/fileset.hpp"
#include "release/artifact/tar.hpp"
#include "release/files/digest.hpp"

namespace anyccl::release::artifact {

struct Packed {
  std::string path;
  uint64_t bytes = 0;
  std::string digest;
};

struct ArchiveRequest {
  std::string path;
  std::string checksum_path;  // If it is empty, no checksum file is written.
  Compression compression;
  Digest::Kind digest = Digest::Kind::sha256;
};

// The same names, content and executable bits always give the same bytes.
Packed pack_archive(const Fileset& fileset, const ArchiveRequest& request);

// Writes an archive of each fileset's name to `output`, with a checksum file.
std::vector<Packed> pack_archives(const std::vector<Fileset>& filesets, const std::string& output,
                                  Compression compression);

}  // namespace anyccl::release::artifact
