#pragma once

#include <optional>

#include "release/support/lists.hpp"

namespace anyccl::release::artifact {

inline constexpr const char* kGeneric = "generic";
inline const Names kComponents = {"lib", "run", "dbg", "dev", "doc", "test"};  // In the order of their claims.
inline constexpr const char* kZstdExtension = ".tar.zst";
inline constexpr const char* kXzExtension = ".tar.xz";

// NAME_COMPONENT_FAMILY, with an extension if it is an archive's.
struct ArtifactName {
  static std::optional<ArtifactName> parse(std::string_view file_name);
  // Of the last part of a path. Refuses any other name.
  static ArtifactName of_path(const std::string& path);

  std::string group() const { return name + "_" + component; }
  std::string stem() const { return group() + "_" + family; }
  bool is_generic() const { return family == kGeneric; }

  std::string name;
  std::string component;
  std::string family;  // Or a target, perhaps with features.
  std::string extension;
};

// Empty unless it is one of an artifact's archive.
std::string_view archive_extension(std::string_view file_name);

}  // namespace anyccl::release::artifact
