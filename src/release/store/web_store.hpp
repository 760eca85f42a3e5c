#pragma once

#include "release/store/listings.hpp"

namespace anyccl::release::store {

// Files below a URL, which can only be read.
class WebStore : public Store {
 public:
  WebStore(std::string url, Cache& cache, Reporter& reporter);

  std::string location() const override { return public_url(url_); }
  std::vector<StoredFile> list(const Names& groups) override;
  std::vector<StoredFile> list_tree() override;
  std::optional<StoredFile> find(const std::string& name) override;
  std::optional<std::string> checksum(const std::string& archive) override;
  OpenFile open(const StoredFile& archive) override;
  bool put(const std::string& name, const OpenFile& content, const std::string& sha256, bool overwrite) override;
  void remove(const std::string& name) override;

 protected:
  // One try at a request for one of the files.
  virtual Response ask(const std::string& name, Request request);
  Response ask_patiently(const std::string& name, const Request& request);
  // What the index pages link to. Nothing if there is no such page.
  std::optional<std::vector<StoredFile>> list_from_pages(const Names& groups);
  [[noreturn]] void fail(const std::string& name, const Response& response, std::string_view remark = "") const;
  [[noreturn]] void fail_to_list(const Response& response) const;
  Reporter& reporter() const { return reporter_; }

 private:
  // `page` is what the folder's own URL answered.
  std::vector<StoredFile> list_as_bucket(const Response& page, Depth depth);
  void download(const StoredFile& file, const OpenFile& part, bool is_checked);

  std::string url_;
  std::string named_page_;
  Cache& cache_;
  Reporter& reporter_;
};

}  // namespace anyccl::release::store
