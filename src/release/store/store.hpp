// A store is a place that holds the artifacts of one build.
#pragma once

#include <memory>
#include <optional>

#include "release/store/cache.hpp"
#include "release/support/lists.hpp"

namespace anyccl::release::store {

struct StoredFile {
  enum class Checksum { expected, optional, none };

  std::string name;
  std::optional<uint64_t> size = {};
  std::string version = {};  // An ETag or a time, which changes with the content. It is empty if unknown.
  Checksum checksum = Checksum::expected;
};

// While an archive is being replaced, the file of its name with this extension lists the old digest and the new one.
inline constexpr const char* kPendingExtension = ".pending.sha256sum";
inline constexpr const char* kLockExtension = ".lock";

// A file on its way into a store, which readers do not see yet. The destructor discards it, unless it was committed.
class Upload {
 public:
  virtual ~Upload() = default;
  // Gives the file its name in one step. Returns false if the name is taken and may not be overwritten. If two callers
  // commit one name at once, only one succeeds. On S3 it may be called again, to put the file back.
  virtual bool commit(bool overwrite) = 0;
};

// Excludes all others who lock the same name, on any host. It does not outlast a holder that is killed.
class StoreLock {
 public:
  virtual ~StoreLock() = default;
  // Returns false if the holder was silent for so long that another has taken the lock.
  virtual bool is_held() { return true; }
};

// Several threads may use one store. Its functions throw UnreachableError if a server does not answer.
class Store {
 public:
  virtual ~Store() = default;

  // Returns the location for messages, without any secret.
  virtual std::string location() const = 0;
  // Lists the files directly in the store, or none if the place does not exist. If a server cannot list, this reads its
  // pages index-GROUP.html for the `groups` given.
  virtual std::vector<StoredFile> list(const Names& groups) = 0;
  // Lists the files in all of its folders too, by their paths.
  virtual std::vector<StoredFile> list_tree() = 0;
  // Returns a file with its size and version, as far as the store tells them, or nothing if there is no such file.
  virtual std::optional<StoredFile> find(const std::string& name) = 0;
  // Returns the digest from the archive's checksum file, if it has one.
  virtual std::optional<std::string> checksum(const std::string& archive) = 0;
  // Opens the archive, after verifying it against that checksum.
  virtual OpenFile open(const StoredFile& archive) = 0;
  // Returns the content of a small file, or nothing if there is no such file.
  virtual std::optional<std::string> read(const std::string& name) = 0;
  // Returns the paths on this machine of these archives and their checksum files. There are none if it is a server.
  virtual Names local_paths(const std::vector<StoredFile>& /*archives*/) const { return {}; }
  // Returns the digests in the archive's file with kPendingExtension.
  Names pending_checksums(const std::string& archive);
};

enum class Removal {
  gone,
  denied,    // The caller may write to the store, but not delete from it.
  replaced,  // The file has another version by now, and was left alone.
};

// A store that can be written too.
class WritableStore : public virtual Store {
 public:
  // Returns the names that begin with `stem` and end with one of the `extensions`, and are in the store right now.
  virtual std::vector<StoredFile> find_all(const std::string& stem, const Names& extensions) = 0;
  // Both must be followed by a commit. If `replaces` is set, that commit takes only a moment, whatever the size.
  // `content` must outlive the result.
  virtual std::unique_ptr<Upload> prepare(const std::string& name, const OpenFile& content, const std::string& sha256,
                                          bool replaces) = 0;
  virtual std::unique_ptr<Upload> prepare_text(const std::string& name, const std::string& text) = 0;
  // Prepares a copy that the server makes by itself, of a file that this store lacks. Its commit also returns false if
  // the source has changed since it was listed. Returns null if the server cannot copy that file.
  virtual std::unique_ptr<Upload> prepare_copy(Store& /*source*/, const StoredFile& /*file*/) { return nullptr; }
  // If the file has a version, a store whose locks can lapse is asked to remove only that one. Not every server obeys.
  virtual Removal remove(const StoredFile& file) = 0;
  // Waits for the lock `stem` + kLockExtension. It also discards the uploads of that stem which a killed holder has
  // left.
  virtual std::unique_ptr<StoreLock> lock(const std::string& stem) = 0;
};

// `location` is a folder, file://FOLDER, s3://BUCKET/PREFIX, or an http or https URL.
std::unique_ptr<Store> open_store(const std::string& location, DownloadCache& cache, Reporter& reporter);
// Throws for an http or https URL, which can only be read.
std::unique_ptr<WritableStore> open_writable_store(const std::string& location, DownloadCache& cache,
                                                   Reporter& reporter);

}  // namespace anyccl::release::store
