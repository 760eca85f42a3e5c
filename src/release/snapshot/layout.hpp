// Says where the snapshots root is, and which repository is around it.
#pragma once

#include "release/git/repository.hpp"
#include "release/snapshot/paths.hpp"

namespace anyccl::release::snapshot {

struct Layout {
  // Without `repo_root`, the repository is the one around the snapshots, or else around the working folder.
  Layout(const std::string& snapshots_root, const std::string& repo_root);

  // Returns the git repository, and throws if there is none.
  const git::Repository& clone() const;
  // Returns the git checkout that the snapshots are committed in. It need not be that of the source.
  std::optional<git::Repository> checkout() const;
  // Returns a path for messages, relative to the working folder unless that is far away.
  std::string shown(const std::string& below_root = "") const;
  // Returns the folder in the cache that belongs to this snapshots root.
  fs::path cache() const;

  fs::path root;  // All three paths are absolute, and contain no symbolic link.
  fs::path repo_root;
  fs::path top;  // The top of the repository. `repo_root` may be a folder inside it.
  std::optional<git::Repository> repository;
  std::optional<std::string> root_path;  // The root relative to the top, if it lies below that.
};

}  // namespace anyccl::release::snapshot
