#pragma once

#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>

#include "release/files/open_file.hpp"
#include "release/support/reporter.hpp"

namespace anyccl::release::store {

// ANYCCL_CACHE_SIZE, in bytes.
uint64_t cache_size();

// Downloads, by their SHA-256, for any number of processes at once. All that it gives out has just been verified, so
// neither a crash nor a damaged disk can put wrong content in it.
class Cache {
 public:
  // In ANYCCL_CACHE_DIR unless `folder` names another, and as large as ANYCCL_CACHE_SIZE.
  Cache(const std::string& folder, Reporter& reporter);

  // `complete` is given the part of the content that is there, and adds the rest. Without `sha256` it gets an empty
  // file, and nothing is kept. Nothing if the result has another digest.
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
