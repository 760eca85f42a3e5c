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

  // Returns false if the name is taken and may not be overwritten. If two callers put one name at once, only one
  // succeeds.
  virtual bool put(const std::string& name, const OpenFile& content, const std::string& sha256, bool overwrite) = 0;
  virtual void remove(const std::string& name) = 0;
};

// `location` is a folder, file://FOLDER, s3://BUCKET/PREFIX, or an http or https URL.
std::unique_ptr<Store> open_store(const std::string& location, DownloadCache& cache, Reporter& reporter);

}  // namespace anyccl::release::store
