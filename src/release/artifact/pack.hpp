#pragma once

#include <filesystem>

#include "release/artifact/tar.hpp"
#include "release/support/lists.hpp"

namespace anyccl::release::artifact {

// The files that make one artifact.
struct Fileset {
  // Returns the files in an artifact's folder.
  static Fileset of_folder(const std::string& folder);

  std::string name;  // NAME_COMPONENT_FAMILY.
  std::filesystem::path root;
  Names prefixes;
  Names paths;  // Relative to the root. Each comes after its folder.
};

struct Packed {
  std::string path;
  uint64_t bytes = 0;
  std::string sha256;
};

// Writes an archive and a checksum file for each fileset. The same names, content and executable bits always give the
// same bytes.
std::vector<Packed> pack_archives(const std::vector<Fileset>& filesets, const std::string& output,
                                  Compression compression);

// Makes an artifact's folder, with hard links where it can, and returns its path.
std::string collect_folder(const Fileset& fileset, const std::string& output);

}  // namespace anyccl::release::artifact
