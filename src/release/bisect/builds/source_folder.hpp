#pragma once

#include <filesystem>

#include "base/descriptor.hpp"
#include "release/git/repository.hpp"
#include "release/support/reporter.hpp"

namespace anyccl::release::bisect {

// A separate checkout for --build, --rebuild and the test, which borrows the objects of the user's clone. Files that a
// commit does not change keep their times, and build outputs stay, so builds are incremental.
class SourceFolder {
 public:
  SourceFolder(const git::Repository& clone, const std::string& commit, const std::filesystem::path& place,
               Reporter& reporter);

  const std::string& path() const { return path_; }

 private:
  std::string path_;
  base::Descriptor lock_;
};

}  // namespace anyccl::release::bisect
