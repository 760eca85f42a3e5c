#pragma once

#include <functional>

#include "base/descriptor.hpp"
#include "release/support/reporter.hpp"
#include "release/files/tree.hpp"

namespace anyccl::release::bisect {

// A folder of the cache, which stays as long as this does.
struct Tree {
  std::filesystem::path root;
  std::vector<TreeEntry> entries = {};  // As it was made.
  bool is_new = false;
  base::Descriptor lock = {};
};

// Unpacked folders, for any number of processes at once. One that is unfinished, or in which a file has been changed,
// is made again.
class TreeCache {
 public:
  // Given an empty folder, at its final place. It returns false if it has only linked to the files of other trees.
  using Fill = std::function<bool(const std::filesystem::path&)>;

  explicit TreeCache(Reporter& reporter);

  // `name` is a relative path, and `key` stands for the content.
  Tree obtain(const std::string& name, const std::string& key, const Fill& fill);
  bool has(const std::string& name) const;
  // The next to obtain it makes it again.
  void forget(const std::string& name) const;
  // Removes what was used longest ago, down to ANYCCL_CACHE_SIZE.
  void trim() const;

 private:
  std::filesystem::path folder_;
  uint64_t most_bytes_;
  Reporter& reporter_;
};

}  // namespace anyccl::release::bisect
