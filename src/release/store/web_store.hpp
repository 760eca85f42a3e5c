#pragma once

#include "release/store/listings.hpp"

namespace anyccl::release::store {

// A read-only store of the files below a URL.
class WebStore : public virtual Store {
 public:
  WebStore(std::string url, DownloadCache& cache, Reporter& reporter);

  std::string location() const override { return public_url(url_); }
  std::vector<StoredFile> list(const Names& groups) override;
  std::vector<StoredFile> list_tree() override;
  std::optional<StoredFile> find(const std::string& name) override;
  std::optional<std::string> checksum(const std::string& archive) override;
  OpenFile open(const StoredFile& archive) override;
  std::optional<std::string> read(const std::string& name) override;

 protected:
  // Sends a request for one of the files once, without retries.
  virtual HttpResponse ask(const std::string& name, HttpRequest request);
  HttpResponse ask_with_retries(const std::string& name, const HttpRequest& request);
  // Returns the files that the index pages link to, or nothing if there is no such page.
  std::optional<std::vector<StoredFile>> list_from_pages(const Names& groups);
  [[noreturn]] void fail(const std::string& name, const HttpResponse& response, std::string_view remark = "") const;
  [[noreturn]] void fail_to_list(const HttpResponse& response) const;
  Reporter& reporter() const { return reporter_; }

 private:
  // `page` is the response from the folder's own URL.
  std::vector<StoredFile> list_as_bucket(const HttpResponse& page, Depth depth);
  std::optional<OpenFile> download_matching(const StoredFile& archive, const std::optional<std::string>& sha256);
  void download(const StoredFile& file, const OpenFile& part, bool is_checked);

  std::string url_;
  std::string named_page_;
  DownloadCache& cache_;
  Reporter& reporter_;
};

}  // namespace anyccl::release::store
