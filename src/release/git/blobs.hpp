// Reads the files of a commit as they are stored, with no attribute or filter applied.
#pragma once

#include <span>

#include "release/files/open_file.hpp"
#include "release/git/repository.hpp"
#include "release/support/bytes.hpp"

namespace anyccl::release::git {

struct TreeItem {
  bool is_submodule() const { return mode == "160000"; }

  std::string mode;
  std::string id;
  std::string path;  // Relative to the top of the repository.
};

// Lists all files and submodules in `folder`. If the folder lies inside a submodule, it lists that submodule.
std::vector<TreeItem> list_files(const Repository& repository, const std::string& commit, const std::string& folder);

// In a partial clone, fetches the missing blobs in one request. Git would otherwise ask for each separately.
void prefetch_blobs(const Repository& repository, const std::string& commit, const std::string& folder,
                    const Names& ids);

// Streams blobs from one `git cat-file` process, in the order given.
class BlobReader {
 public:
  BlobReader(const Repository& repository, std::span<const std::string> ids);
  BlobReader(const BlobReader&) = delete;
  BlobReader& operator=(const BlobReader&) = delete;
  ~BlobReader();

  // Moves on to the next blob, and returns its size. Throws if the clone lacks it.
  uint64_t next();
  // Returns the next piece of the blob, which is empty at its end. A blob of up to 64 KiB comes in one piece.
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
