#pragma once

#include <functional>

#include "base/descriptor.hpp"
#include "release/files/tree.hpp"
#include "release/support/reporter.hpp"

namespace anyccl::release::bisect {

// A folder in the cache. It is not evicted while this object holds its lock.
struct CachedTree {
  std::filesystem::path root;
  std::vector<TreeEntry> entries = {};  // The content at the time when it was made.
  bool is_new = false;
  base::Descriptor lock = {};
};

// A cache of unpacked folders, which any number of processes may use at once.
//
// Each entry has its files, a lock file and a stamp. Users hold a shared lock, and making or evicting an entry takes
// the exclusive lock. The stamp is written last, and lists the mode, size and time of every file. So an entry that is
// unfinished, or in which a test has changed a file, fails the check against its stamp and is made again. The lock
// file's time records the last use.
class TreeCache {
 public:
  // Fills an empty folder, which is already at its final path. It returns false if it has only made hard links to the
  // files of other trees, so that the tree takes no space.
  using Fill = std::function<bool(const std::filesystem::path&)>;

  explicit TreeCache(Reporter& reporter);

  // Returns the cached tree, and makes it first if necessary. `name` is a relative path, and `key` identifies the
  // content.
  CachedTree obtain(const std::string& name, const std::string& key, const Fill& fill);
  bool has(const std::string& name) const;
  // Invalidates the tree, so that the next call of obtain() makes it again.
  void forget(const std::string& name) const;
  // Evicts the least recently used trees until the cache fits in ANYCCL_CACHE_SIZE.
  void trim() const;

 private:
  std::filesystem::path folder_;
  uint64_t most_bytes_;
  Reporter& reporter_;
};

}  // namespace anyccl::release::bisect
