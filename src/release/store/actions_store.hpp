#pragma once

#include "release/store/github_api.hpp"
#include "release/store/web_store.hpp"

namespace anyccl::release::store {

// What a store once held, and has thrown away.
class Expired : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The artifacts that GitHub Actions itself keeps of a run, under their own names.
class ActionsStore : public WebStore {
 public:
  ActionsStore(std::shared_ptr<GitHubApi> github, const std::string& run, Cache& cache, Reporter& reporter);

  std::vector<StoredFile> list(const Names& groups) override;
  std::optional<std::string> checksum(const std::string& archive) override;
  const Names& expired() const { return expired_; }

 private:
  Response ask(const std::string& name, Request request) override;

  struct Artifact {
    StoredFile file;
    std::optional<std::string> sha256;
  };

  std::shared_ptr<GitHubApi> github_;
  std::map<std::string, Artifact> artifacts_;  // A file's version is its id.
  Names expired_;
};

}  // namespace anyccl::release::store
