// GitHub's REST API for one repository: its server, token, rate limits and pages.
#pragma once

#include <atomic>
#include <nlohmann/json_fwd.hpp>

#include "release/store/http.hpp"

namespace anyccl::release::store {

class GitHubApi {
 public:
  // The server is GITHUB_API_URL, or GH_HOST's, or github.com. The token is from gh's variables, or from gh itself.
  GitHubApi(std::string repository, Reporter& reporter);

  const std::string& repository() const { return repository_; }
  // Of the repository, in the API.
  const std::string& url() const { return url_; }
  bool has_token() const { return token_.has_value(); }
  // As of the last answer.
  unsigned requests_left() const { return requests_left_; }

  // `path` lies below the repository's URL. `what` names it, for the refusal if GitHub has no such thing.
  nlohmann::json get(const std::string& path, const std::string& what);
  // Goes on while `use` returns true.
  void get_pages(const std::string& path, const std::string& what, const std::function<bool(nlohmann::json&)>& use);
  // One try. The token goes to this server alone.
  Response ask(Request request);

 private:
  Response get_url(const std::string& url, const std::string& what);
  const char* remedy() const;

  std::string repository_;
  std::string url_;
  std::optional<std::string> token_;
  Reporter& reporter_;
  std::atomic<unsigned> requests_left_ = std::numeric_limits<unsigned>::max();
};

// Empty unless the value is text.
std::string text_of(const nlohmann::json& object, const char* key);
// Null if there is none.
const nlohmann::json& member_of(const nlohmann::json& object, const char* key);

// GH_HOST, or github.com.
std::string github_host();
bool is_repository(const std::string& name);
// Refuses what is not OWNER/NAME.
void expect_repository(const std::string& name);
// The OWNER/NAME in the URL of a clone or a page, if that is on the server in use.
std::optional<std::string> repository_in(const std::string& url);

}  // namespace anyccl::release::store
