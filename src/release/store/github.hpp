// The few questions that the tools ask GitHub.
#pragma once

#include "release/store/http.hpp"

namespace anyccl::release::store {

struct Run {
  // Other events check out something else than the commit, such as its merge with a base.
  bool builds_its_commit() const;

  std::string id;
  std::string commit;
  std::string event;
  std::string status;
  std::string conclusion;
  std::string created_at;
  std::string url;
  bool is_from_fork = false;
};

class GitHub {
 public:
  // The server is GITHUB_API_URL, or GH_HOST's, or github.com. The token is from gh's variables, or from gh itself.
  GitHub(std::string repository, Reporter& reporter);

  // The full hash of a commit, a branch or a tag.
  std::string resolve(const std::string& revision);
  // Newest first. Of all workflows, if none is named.
  std::vector<Run> runs_of(const std::string& commit, const std::string& workflow);

 private:
  Response get(const std::string& url, const std::string& what);

  std::string repository_;
  std::string api_;
  std::optional<std::string> token_;
  Reporter& reporter_;
};

// Refuses what is not OWNER/NAME.
void expect_repository(const std::string& name);

}  // namespace anyccl::release::store
