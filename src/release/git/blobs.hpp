// The files of a commit, as they are stored: no attribute or filter applies.
#pragma once

#include <span>

#include "release/support/bytes.hpp"
#include "release/git/repository.hpp"
#include "release/files/open_file.hpp"

namespace anyccl::release::git {

struct TreeItem {
  bool is_submodule() const { return mode == "160000"; }

  std::string mode;
  std::string id;
  std::string path;  // From the top.
};

// All files and submodules in `folder`; and the submodule that this lies in, if there is one.
std::vector<TreeItem> list_files(const Repository& repository, const std::string& commit, const std::string& folder);

// In a partial clone, gets those that are missing in one request. Git would ask for each by itself.
void prefetch_blobs(const Repository& repository, const std::string& commit, const std::string& folder,
                    const Names& ids);

// Reads blobs in the order given, in pieces.
class BlobReader {
 public:
  BlobReader(const Repository& repository, std::span<const std::string> ids);
  BlobReader(const BlobReader&) = delete;
  BlobReader& operator=(const BlobReader&) = delete;
  ~BlobReader();

  // Moves on to the next blob, and returns its size. Refuses one that the clone lacks.
  uint64_t next();
  // Empty at the blob's end. One of up to 64 KiB comes whole.
  Bytes piece();

 private:
  void fill(size_t at_least);

  pid_t git_;
  base::Descriptor output_;
  OpenFile errors_;
  std::string buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  uint64_t left_ = 0;
  bool is_first_ = true;
};

}  // namespace anyccl::release::git
