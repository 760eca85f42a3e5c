#pragma once

#include "release/store/store.hpp"

namespace anyccl::release::store {

class FolderStore : public WritableStore {
 public:
  FolderStore(const std::string& folder, Reporter& reporter) : folder_(folder), reporter_(reporter) {}

  std::string location() const override { return folder_; }
  std::vector<StoredFile> list(const Names& groups) override;
  std::vector<StoredFile> list_tree() override;
  std::optional<StoredFile> find(const std::string& name) override;
  std::optional<std::string> checksum(const std::string& archive) override;
  OpenFile open(const StoredFile& archive) override;
  std::optional<std::string> read(const std::string& name) override;
  Names local_paths(const std::vector<StoredFile>& archives) const override;

  std::vector<StoredFile> find_all(const std::string& stem, const Names& extensions) override;
  std::unique_ptr<Upload> prepare(const std::string& name, const OpenFile& content, const std::string& sha256,
                                  bool replaces) override;
  std::unique_ptr<Upload> prepare_text(const std::string& name, const std::string& text) override;
  Removal remove(const StoredFile& file) override;
  std::unique_ptr<StoreLock> lock(const std::string& stem) override;

 private:
  std::filesystem::path folder_;
  Reporter& reporter_;
};

}  // namespace anyccl::release::store
