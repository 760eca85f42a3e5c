// Where the snapshots are, and the repository around them.
#pragma once

#include "release/git/repository.hpp"
#include "release/snapshot/paths.hpp"

namespace anyccl::release::snapshot {

struct Site {
  // Without `repo_root`, the repository is the one around the snapshots, or else around the working folder.
  Site(const std::string& snapshots_root, const std::string& repo_root);

  // Refuses if there is none.
  const git::Repository& clone() const;
  // The git checkout that the snapshots are committed in, which need not be the source's.
  std::optional<git::Repository> home() const;
  // For messages: from the working folder.
  std::string shown(const std::string& below_root = "") const;
  // This root's own folder in the cache.
  fs::path cache() const;

  fs::path root;  // All three are absolute, with no link in them.
  fs::path repo_root;
  fs::path top;  // Of the repository; `repo_root` may be a folder in it.
  std::optional<git::Repository> repository;
  std::optional<std::string> root_path;  // From the top, if it lies below that.
};

}  // namespace anyccl::release::snapshot
