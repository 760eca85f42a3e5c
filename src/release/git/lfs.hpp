// Finds the content of files that Git LFS keeps outside the repository.
#pragma once

#include "release/git/repository.hpp"
#include "release/support/bytes.hpp"

namespace anyccl::release::git {

struct LfsPointer {
  static constexpr size_t kMostBytes = 1024;
  // Returns nothing if the content is not a pointer.
  static std::optional<LfsPointer> parse(Bytes content);

  std::string text;
  std::string sha256;
};

// Returns the path of a file with the pointer's content, verified by its hash. It is in the clone's LFS store, or else
// git-lfs downloads it to `spare`. `name` is the file's path in the commit.
std::string find_lfs_content(const Repository& repository, const LfsPointer& pointer, const std::string& name,
                             const std::string& spare);

}  // namespace anyccl::release::git
