#pragma once

#include <optional>

#include "release/support/lists.hpp"

namespace anyccl::release::artifact {

inline constexpr const char* kGeneric = "generic";
// The order is that in which the components take their files.
inline const Names kComponents = {"lib", "run", "dbg", "dev", "doc", "test"};
inline constexpr const char* kZstdExtension = ".tar.zst";
inline constexpr const char* kXzExtension = ".tar.xz";

// The name NAME_COMPONENT_FAMILY of an artifact, with the extension if it names an archive.
struct ArtifactName {
  static std::optional<ArtifactName> parse(std::string_view file_name);
  // Parses the last part of a path. Throws if that is not an artifact's name.
  static ArtifactName of_path(const std::string& path);

  std::string group() const { return name + "_" + component; }
  std::string stem() const { return group() + "_" + family; }
  bool is_generic() const { return family == kGeneric; }

  std::string name;
  std::string component;
  std::string family;  // It may also be a target, with or without features.
  std::string extension;
};

// Returns ".tar.zst" or ".tar.xz" if the name ends with that, and otherwise an empty string.
std::string_view archive_extension(std::string_view file_name);

}  // namespace anyccl::release::artifact
