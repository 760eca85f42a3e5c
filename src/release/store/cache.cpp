#include "release/store/cache.hpp"

#include <algorithm>

#include "base/cache_folder.hpp"
#include "release/files/digest.hpp"
#include "release/files/file_lock.hpp"
#include "release/files/folders.hpp"
#include "release/input/size.hpp"

namespace anyccl::release::store {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPart = ".part";

}  // namespace

uint64_t cache_size() {
  return parse_size("ANYCCL_CACHE_SIZE", base::environment("ANYCCL_CACHE_SIZE").value_or("50G"));
}

DownloadCache::DownloadCache(const std::string& folder, Reporter& reporter)
    : most_bytes_(cache_size()), reporter_(reporter) {
  // The number in the name is the version of the cache's layout.
  if (const auto root = folder.empty() ? base::cache_folder() : folder) folder_ = fs::path(*root) / "downloads-1";
}

std::optional<OpenFile> DownloadCache::find(const std::string& name, const std::string& sha256) const {
  OpenFile file(name, base::Descriptor(open((folder_ / sha256).c_str(), O_RDONLY | O_CLOEXEC)));
  if (file.descriptor() < 0) return std::nullopt;
  if (sha256_of(file) != sha256) {
    reporter_.warn("the cache's copy of " + name + " is damaged; fetching it again");
    if (is_at(file.descriptor(), folder_ / sha256)) unlink((folder_ / sha256).c_str());
    return std::nullopt;
  }
  futimens(file.descriptor(), nullptr);
  return file;
}

OpenFile DownloadCache::lock_part(const std::string& name, const std::string& path) const {
  if (base::Descriptor part = lock_file(path, LOCK_EX | LOCK_NB)) return {name, std::move(part)};
  reporter_.note("waiting for another download of " + name);
  return {name, lock_file(path, LOCK_EX)};
}

std::optional<OpenFile> DownloadCache::obtain(const std::string& name, const std::optional<std::string>& sha256,
                                              const std::function<void(const OpenFile&)>& complete) {
  if (folder_.empty()) throw_error("there is no folder for downloads; set ANYCCL_CACHE_DIR");
  make_folder(folder_);
  if (auto found = sha256 ? find(name, *sha256) : std::nullopt) {
    std::call_once(trimmed_, [&] { trim(); });  // The limit may have been lowered since the last download.
    return found;
  }
  const std::string path = folder_ / (sha256.value_or(base::hex(base::random_token())) + kPart);
  OpenFile part = lock_part(name, path);
  if (!sha256) {
    unlink(path.c_str());
    complete(part);
    return part;
  }
  if (std::optional<OpenFile> found = find(name, *sha256)) {
    unlink(path.c_str());
    return found;
  }
  complete(part);
  if (sha256_of(part) != *sha256) {
    unlink(path.c_str());
    return std::nullopt;
  }
  fs::rename(path, folder_ / *sha256);
  flock(part.descriptor(), LOCK_UN);
  trim();
  return part;
}

// Evicts the least recently used files, except downloads in progress. Whoever has a file open can go on reading it.
void DownloadCache::trim() const {
  std::vector<std::tuple<fs::file_time_type, uint64_t, fs::path>> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    std::error_code gone;
    const uint64_t size = entry.file_size(gone);
    if (!gone) entries.emplace_back(entry.last_write_time(gone), size, entry.path());
  }
  std::ranges::sort(entries, std::greater());
  uint64_t kept = 0;
  for (const auto& [time, size, path] : entries) {
    if (kept + size > most_bytes_) {
      const base::Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
      const bool is_idle =
          path.extension() != kPart || (flock(file.get(), LOCK_EX | LOCK_NB) == 0 && is_at(file.get(), path));
      if (is_idle && unlink(path.c_str()) == 0) continue;
    }
    kept += size;
  }
}

}  // namespace anyccl::release::store
