#pragma once

#include <atomic>
#include <mutex>

#include "release/store/aws_credentials.hpp"
#include "release/store/web_store.hpp"

namespace anyccl::release::store {

// Requests are signed if the user has named a key or a profile. Otherwise a read is tried anonymously first, since most
// buckets of artifacts are public, and the search for a role takes seconds on a machine that has none.
class S3Store : public WebStore, public WritableStore {
 public:
  static constexpr const char* kDigestHeader = "x-amz-content-sha256: ";

  S3Store(const std::string& bucket_and_prefix, DownloadCache& cache, Reporter& reporter);

  std::vector<StoredFile> list(const Names& groups) override;
  std::vector<StoredFile> list_tree() override;

  std::vector<StoredFile> find_all(const std::string& stem, const Names& extensions) override;
  std::unique_ptr<Upload> prepare(const std::string& name, const OpenFile& content, const std::string& sha256,
                                  bool replaces) override;
  std::unique_ptr<Upload> prepare_text(const std::string& name, const std::string& text) override;
  std::unique_ptr<Upload> prepare_copy(Store& source, const StoredFile& file) override;
  Removal remove(const StoredFile& file) override;
  std::unique_ptr<StoreLock> lock(const std::string& stem) override;

  // Sends a request that changes the bucket, with retries. Throws unless the response is a success, says that the
  // request's condition is not met, or says that the completion of a multipart upload met a conflict.
  HttpResponse change(const std::string& name, const std::string& query, const HttpRequest& request);
  using WebStore::ask_with_retries;
  using WebStore::reporter;

 private:
  HttpResponse ask(const std::string& name, HttpRequest request) override;
  HttpResponse ask_bucket(const std::string& key, const std::string& query, const HttpRequest& request);
  HttpResponse send_to_bucket(const std::string& key, const std::string& query, HttpRequest request,
                              const std::optional<AwsCredentials>& credentials);
  std::optional<std::vector<StoredFile>> list_keys(const std::string& start, Depth depth, HttpResponse& denial);
  void abort_uploads_of(const std::string& name);

  std::string bucket_;
  std::string prefix_;
  std::optional<std::string> endpoint_;
  bool always_signs_;
  std::atomic<bool> signs_reads_first_ = false;
  std::mutex mutex_;
  std::string region_;  // The server may tell us a different one.
};

}  // namespace anyccl::release::store
