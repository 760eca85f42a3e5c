#pragma once

#include "release/store/github_api.hpp"
#include "release/store/web_store.hpp"

namespace anyccl::release::store {

// The error for a file that a store once held, and has since deleted.
class ExpiredError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The artifacts that GitHub Actions itself keeps for a run. Each is a file with the artifact's name.
class ActionsStore : public WebStore {
 public:
  ActionsStore(std::shared_ptr<GitHubApi> github, const std::string& run, DownloadCache& cache, Reporter& reporter);

  std::vector<StoredFile> list(const Names& groups) override;
  std::optional<std::string> checksum(const std::string& archive) override;
  // GitHub keeps no small files beside the artifacts.
  std::optional<std::string> read(const std::string& /*name*/) override { return std::nullopt; }
  const Names& expired() const { return expired_; }

 private:
  HttpResponse ask(const std::string& name, HttpRequest request) override;

  struct Artifact {
    StoredFile file;
    std::optional<std::string> sha256;
  };

  std::shared_ptr<GitHubApi> github_;
  std::map<std::string, Artifact> artifacts_;  // A file's `version` is the artifact's id.
  Names expired_;
};

}  // namespace anyccl::release::store
