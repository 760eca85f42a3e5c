#include "release/bisect/builds/tree_cache.hpp"

#include <fstream>
#include <thread>

#include "base/files.hpp"
#include "release/bisect/settings/settings.hpp"
#include "release/files/file_lock.hpp"
#include "release/files/folders.hpp"
#include "release/store/cache.hpp"

namespace anyccl::release::bisect {
namespace {

namespace fs = std::filesystem;

// Each field of the stamp ends with a zero byte. They are the size, the key, and then a state and a path for each
// entry.
constexpr const char* kStamp = "stamp";
constexpr const char* kTreeLock = "lock";

std::string state_of(const TreeEntry& entry) { return base::concat(entry.mode, " ", entry.size, " ", entry.modified); }

// Returns the tree's entries if they all match the stamp. A file that was added, such as a test's output, is ignored.
std::optional<std::vector<TreeEntry>> check_stamp(const fs::path& place, const fs::path& root, const std::string& key) {
  const Names fields = base::split(base::read_file(place / kStamp).value_or(""), '\0');
  if (fields.size() < 2 || fields.size() % 2 != 0 || fields[1] != key || !fs::is_directory(root)) return std::nullopt;
  std::vector<TreeEntry> entries;
  for (size_t i = 2; i < fields.size(); i += 2) {
    std::optional<TreeEntry> entry = find_entry(root, fields[i + 1]);
    if (!entry || state_of(*entry) != fields[i]) return std::nullopt;
    entries.push_back(std::move(*entry));
  }
  return entries;
}

void write_stamp(const fs::path& place, const CachedTree& tree, const std::string& key, bool owns_files) {
  uint64_t bytes = 0;
  std::string listing;
  for (const TreeEntry& entry : tree.entries) {
    bytes += owns_files ? entry.size : 0;
    listing += state_of(entry) + '\0' + entry.path + '\0';
  }
  base::replace_file(place / kStamp, base::concat(bytes, '\0', key, '\0', listing));
}

void empty_place(const fs::path& place) {
  fs::remove(place / kStamp);
  for (const fs::path& inner : std::vector<fs::path>(fs::directory_iterator(place), {})) {
    if (inner.filename() != kTreeLock) remove_tree(inner);
  }
}

// Returns an empty descriptor if the lock is taken, or if another process has just removed the folder.
base::Descriptor lock_place(const fs::path& place, int how) try {
  return lock_file(place / kTreeLock, how | LOCK_NB);
} catch (const std::system_error& error) {
  if (error.code() != std::errc::no_such_file_or_directory) throw;
  return {};
}

}  // namespace

TreeCache::TreeCache(Reporter& reporter)
    : folder_(bisect_folder()), most_bytes_(store::cache_size()), reporter_(reporter) {}

bool TreeCache::has(const std::string& name) const { return fs::exists(folder_ / name / kStamp); }

void TreeCache::forget(const std::string& name) const { fs::remove(folder_ / name / kStamp); }

CachedTree TreeCache::obtain(const std::string& name, const std::string& key, const Fill& fill) {
  constexpr int kTriesInSilence = 40;
  const fs::path place = folder_ / name;
  CachedTree tree{place / "files"};
  for (int tries = 0;; ++tries) {
    make_folder(place);
    tree.lock = lock_place(place, LOCK_SH);
    if (auto entries = tree.lock ? check_stamp(place, tree.root, key) : std::nullopt) {
      tree.entries = std::move(*entries);
      futimens(tree.lock.get(), nullptr);
      return tree;
    }
    if (tree.lock && flock(tree.lock.get(), LOCK_EX | LOCK_NB) == 0 && is_at(tree.lock.get(), place / kTreeLock)) break;
    tree.lock.reset();
    if (tries == kTriesInSilence) reporter_.note("waiting for another anyccl, which is using " + place.string());
    reporter_.check_cancelled();
    std::this_thread::sleep_for(std::chrono::milliseconds(25 + base::random_token() % 50));
  }
  empty_place(place);
  make_folder(tree.root);
  const bool owns_files = fill(tree.root);
  tree.entries = list_tree(tree.root);
  tree.is_new = true;
  write_stamp(place, tree, key, owns_files);
  futimens(tree.lock.get(), nullptr);
  flock(tree.lock.get(), LOCK_SH);
  return tree;
}

// A tree of hard links counts as having no size, because the layers that it links to are counted. It is evicted along
// with the other entries of its age.
void TreeCache::trim() const {
  std::vector<std::tuple<fs::file_time_type, uint64_t, fs::path>> places;
  for (const char* pattern : {"layers/*/lock", "builds/*/*/*/lock"}) {
    for (const fs::path lock : base::find_paths(folder_, pattern)) {
      uint64_t bytes = 0;
      std::ifstream(lock.parent_path() / kStamp) >> bytes;
      std::error_code gone;
      places.emplace_back(fs::last_write_time(lock, gone), bytes, lock.parent_path());
    }
  }
  std::ranges::sort(places, std::greater());
  uint64_t total = 0;
  for (const auto& [used, bytes, place] : places) {
    total += bytes;
    const base::Descriptor lock = total > most_bytes_ ? lock_place(place, LOCK_EX) : base::Descriptor();
    if (!lock) continue;
    empty_place(place);
    fs::remove(place / kTreeLock);
    std::error_code in_use_again;
    fs::remove(place, in_use_again);
  }
}

}  // namespace anyccl::release::bisect
