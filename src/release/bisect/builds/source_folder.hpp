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

  // Removes the checkout in `place`, with all that was built there.
  static void erase(const std::filesystem::path& place, Reporter& reporter);

  const std::string& path() const { return path_; }
  // Copies in the scripts that the command runs and the commit lacks, and returns the command as it must be to start
  // here. A script often changes to its own folder, so it must not run from the user's clone.
  Names adopt(Names command) const;

 private:
  void copy_in(const std::filesystem::path& script, const std::filesystem::path& relative) const;
  void remove_copies() const;

  std::string path_;
  std::string clone_top_;
  base::Descriptor lock_;
};

}  // namespace anyccl::release::bisect
