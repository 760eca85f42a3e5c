#pragma once

#include "release/store/store.hpp"

namespace anyccl::release::store {

class FolderStore : public Store {
 public:
  FolderStore(const std::string& folder, Reporter& reporter) : folder_(folder), reporter_(reporter) {}

  std::string location() const override { return folder_; }
  std::vector<StoredFile> list(const Names& groups) override;
  std::vector<StoredFile> list_tree() override;
  std::optional<StoredFile> find(const std::string& name) override;
  std::optional<std::string> checksum(const std::string& archive) override;
  OpenFile open(const StoredFile& archive) override;
  bool put(const std::string& name, const OpenFile& content, const std::string& sha256, bool overwrite) override;
  void remove(const std::string& name) override { std::filesystem::remove(folder_ / name); }

 private:
  std::filesystem::path folder_;
  Reporter& reporter_;
};

}  // namespace anyccl::release::store
