#pragma once

#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>

#include "release/files/open_file.hpp"
#include "release/support/reporter.hpp"

namespace anyccl::release::store {

// Returns ANYCCL_CACHE_SIZE in bytes.
uint64_t cache_size();

// A cache of downloads, which any number of processes may use at once.
//
// Each file is named by its SHA-256, and is verified every time that it is used. So the cache needs no index and no
// fsync, and neither a crash nor a damaged disk can make it return wrong content. A download goes to SHA256.part under
// a lock on that file, and is renamed once it is verified. A second process waits for that lock, and then finds the
// finished file, or resumes the part if the first one died.
//
// Callers get open files, so evicting one does them no harm. A file's modification time records its last use.
class DownloadCache {
 public:
  // The cache is in `folder`, or in ANYCCL_CACHE_DIR if that is empty. ANYCCL_CACHE_SIZE limits its size.
  DownloadCache(const std::string& folder, Reporter& reporter);

  // Returns the file with this digest. If it is not cached, `complete` is called with the part that has been downloaded
  // so far, and must append the rest. The result is empty if the finished file has another digest. Without `sha256`,
  // `complete` gets an empty file, and nothing is cached.
  std::optional<OpenFile> obtain(const std::string& name, const std::optional<std::string>& sha256,
                                 const std::function<void(const OpenFile&)>& complete);

 private:
  std::optional<OpenFile> find(const std::string& name, const std::string& sha256) const;
  OpenFile lock_part(const std::string& name, const std::string& path) const;
  void trim() const;

  std::filesystem::path folder_;
  uint64_t most_bytes_;
  Reporter& reporter_;
  std::once_flag trimmed_;
};

}  // namespace anyccl::release::store
