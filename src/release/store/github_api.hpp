// A client of GitHub's REST API for one repository. It deals with the server, the token, rate limits and paging.
#pragma once

#include <atomic>
#include <nlohmann/json_fwd.hpp>

#include "release/store/http.hpp"

namespace anyccl::release::store {

class GitHubApi {
 public:
  // The server is GITHUB_API_URL, or that of GH_HOST, or github.com. The token comes from the environment variables
  // that gh reads, or from gh itself.
  GitHubApi(std::string repository, Reporter& reporter);

  const std::string& repository() const { return repository_; }
  // Returns the repository's URL in the API.
  const std::string& url() const { return url_; }
  bool has_token() const { return token_.has_value(); }
  // Returns what the last response said is left of the rate limit.
  unsigned requests_left() const { return requests_left_; }

  // `path` is relative to the repository's URL. `what` names the resource in the error if GitHub does not have it.
  nlohmann::json get(const std::string& path, const std::string& what);
  // Calls `use` with each page, until it returns false.
  void get_pages(const std::string& path, const std::string& what, const std::function<bool(nlohmann::json&)>& use);
  // Sends the request once, without retries. The token is only ever sent to the API's own server.
  HttpResponse ask(HttpRequest request);

 private:
  HttpResponse get_url(const std::string& url, const std::string& what);
  const char* remedy() const;

  std::string repository_;
  std::string url_;
  std::optional<std::string> token_;
  Reporter& reporter_;
  std::atomic<unsigned> requests_left_ = std::numeric_limits<unsigned>::max();
};

// Returns a member's value if it is a string, and otherwise an empty string.
std::string text_of(const nlohmann::json& object, const char* key);
// Returns a member's value, or JSON's null if there is no such member.
const nlohmann::json& member_of(const nlohmann::json& object, const char* key);

// Returns GH_HOST, or else github.com.
std::string github_host();
bool is_repository(const std::string& name);
// Throws unless the name has the form OWNER/NAME.
void expect_repository(const std::string& name);
// Returns the OWNER/NAME in the URL of a clone or a page, if that is on the server in use.
std::optional<std::string> repository_in(const std::string& url);

}  // namespace anyccl::release::store
