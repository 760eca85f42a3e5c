#pragma once

#include <filesystem>

#include "release/files/inputs.hpp"

namespace anyccl::release::artifact {

// The files that make one artifact.
struct Fileset {
  // Returns the files in an artifact's folder.
  static Fileset of_folder(const std::string& folder);
  // Does the same for a folder of any name, and leaves `name` empty.
  static Fileset of_unnamed_folder(const std::string& folder);

  // Throws if `output` lies in one of the prefixes.
  void expect_outside(const std::string& output) const;

  std::string name;  // NAME_COMPONENT_FAMILY.
  std::filesystem::path root;
  Names prefixes;
  Names paths;           // Relative to the root. Each comes after its folder.
  std::string manifest;  // The manifest or descriptor that the prefixes were read from.
};

Inputs inputs_of(const std::vector<Fileset>& filesets);

}  // namespace anyccl::release::artifact
