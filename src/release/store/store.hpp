// Places that hold the artifacts of one build.
#pragma once

#include <memory>
#include <optional>

#include "release/support/lists.hpp"
#include "release/store/cache.hpp"

namespace anyccl::release::store {

struct StoredFile {
  enum class Checksum { expected, optional, none };

  std::string name;
  std::optional<uint64_t> size = {};
  std::string version = {};  // If not empty, it changes with the content: an ETag, or a time.
  Checksum checksum = Checksum::expected;
};

// Several threads may use one. A server that gives no answer throws Unreachable.
class Store {
 public:
  virtual ~Store() = default;

  // For messages: it has no secret in it.
  virtual std::string location() const = 0;
  // The files directly in it; none if there is no such place. Where a server does not list, its pages
  // index-GROUP.html are read, for the `groups` given.
  virtual std::vector<StoredFile> list(const Names& groups) = 0;
  // Those in its folders too, by their paths.
  virtual std::vector<StoredFile> list_tree() = 0;
  // With its size and version, as far as the store tells them. Nothing if there is no such file.
  virtual std::optional<StoredFile> find(const std::string& name) = 0;
  // From the archive's checksum file, if it has one.
  virtual std::optional<std::string> checksum(const std::string& archive) = 0;
  // Verified against that checksum.
  virtual OpenFile open(const StoredFile& archive) = 0;

  // False if the name is taken and may not be overwritten. Of two at the same moment, only one succeeds.
  virtual bool put(const std::string& name, const OpenFile& content, const std::string& sha256, bool overwrite) = 0;
  virtual void remove(const std::string& name) = 0;
};

// A folder, file://FOLDER, s3://BUCKET/PREFIX, or an http or https URL.
std::unique_ptr<Store> open_store(const std::string& location, Cache& cache, Reporter& reporter);

}  // namespace anyccl::release::store
