// Files that Git LFS keeps outside the repository.
#pragma once

#include "release/support/bytes.hpp"
#include "release/git/repository.hpp"

namespace anyccl::release::git {

struct LfsPointer {
  static constexpr size_t kMostBytes = 1024;
  // Nothing for other content.
  static std::optional<LfsPointer> parse(Bytes content);

  std::string text;
  std::string sha256;
};

// The path of the checked content: in the clone's store, or else `spare`, where git-lfs has then put it. `name` is the
// file's path in the commit.
std::string find_lfs_content(const Repository& repository, const LfsPointer& pointer, const std::string& name,
                             const std::string& spare);

}  // namespace anyccl::release::git
