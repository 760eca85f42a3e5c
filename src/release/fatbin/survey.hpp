// Finds the files that hold GPU code in a folder, a wheel or another archive.
#pragma once

#include <functional>
#include <string>

#include "release/fatbin/inventory.hpp"

namespace anyccl::release::fatbin {

// Returns whether the path is a folder, or is named like a wheel, a zip file, a tar archive, or a package of conda
// or Debian.
bool has_many_files(const std::string& path);

// The path of an archive's member is that of the archive, followed by the member's own.
struct SurveyVisitor {
  std::function<void(const std::string& path, uint64_t bytes, const Inventory&)> found;
  std::function<void(const std::string& path, const std::string& why)> unreadable;
};

// Visits each file that has GPU code, or had it before a split. In a folder it also looks into wheels, and follows no
// symbolic link. In an archive that is no wheel, it also looks into the archives that are directly in it.
void survey(const std::string& path, const SurveyVisitor& visitor);

}  // namespace anyccl::release::fatbin
