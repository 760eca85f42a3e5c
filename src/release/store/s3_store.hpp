#pragma once

#include <mutex>

#include "release/store/web_store.hpp"

namespace anyccl::release::store {

// Requests are signed if AWS's variables hold a key, and are anonymous otherwise.
class S3Store : public WebStore {
 public:
  S3Store(const std::string& bucket_and_prefix, DownloadCache& cache, Reporter& reporter);

  std::vector<StoredFile> list(const Names& groups) override;
  std::vector<StoredFile> list_tree() override;
  bool put(const std::string& name, const OpenFile& content, const std::string& sha256, bool overwrite) override;
  void remove(const std::string& name) override;

 private:
  HttpResponse ask(const std::string& name, HttpRequest request) override;
  HttpResponse ask_bucket(const std::string& key, const std::string& query, HttpRequest request);
  // Sends a request that changes the bucket, with retries. Throws unless the response is a success or says that the
  // name is taken.
  HttpResponse change(const std::string& name, const std::string& query, const HttpRequest& request);
  HttpResponse upload(const std::string& name, const std::string& query, Names headers, HttpRequest::Upload part);
  HttpResponse upload_in_parts(const std::string& name, const OpenFile& content, const Names& conditions,
                               uint64_t part_bytes);

  std::string bucket_;
  std::string prefix_;
  std::optional<std::string> endpoint_;
  std::optional<std::string> key_id_;
  std::optional<std::string> secret_;
  std::mutex mutex_;
  std::string region_;  // The server may tell us a different one.
};

}  // namespace anyccl::release::store
