#include "release/store/github_api.hpp"

#include <ctime>
#include <nlohmann/json.hpp>
#include <set>

#include "base/environment.hpp"
#include "release/process/capture.hpp"
#include "release/support/regex.hpp"

namespace anyccl::release::store {
namespace {

using base::concat;
using base::environment;
using nlohmann::json;

bool is_in_the_cloud(const std::string& host) { return host == "github.com" || host.ends_with(".ghe.com"); }

std::string api_url() {
  const std::string host = github_host();
  std::string url = environment("GITHUB_API_URL")
                        .value_or(is_in_the_cloud(host) ? "https://api." + host : "https://" + host + "/api/v3");
  if (url.ends_with('/')) url.pop_back();
  return url;
}

std::string server_name() {
  const std::string origin = origin_of(api_url());
  const std::string host = origin.substr(std::min(origin.size(), origin.find("://") + 3));
  return host.starts_with("api.") ? host.substr(4) : host;
}

std::optional<std::string> ask_gh(const std::string& host) try {
  // The alarm is needed because a locked keyring can make gh wait for ever.
  const Captured gh = capture({{"gh", "auth", "token", "--hostname=" + host}, {}, -1, -1, -1, [] { alarm(20); }});
  if (gh.wait_status != 0 || base::trim(gh.output).empty()) return std::nullopt;
  return std::string(base::trim(gh.output));
} catch (const std::system_error&) {
  return std::nullopt;
}

std::optional<std::string> token_for(const std::string& host) {
  Names variables;
  if (!is_in_the_cloud(host)) variables = {"GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"};
  // In Actions, GITHUB_TOKEN is for the server that GITHUB_API_URL names.
  if (is_in_the_cloud(host) || environment("GITHUB_API_URL")) add_new(variables, {"GH_TOKEN", "GITHUB_TOKEN"});
  for (const std::string& variable : variables) {
    if (const auto token = environment(variable.c_str())) return std::string(base::trim(*token));
  }
  return ask_gh(host);
}

// If the response reports a rate limit, returns how many seconds it asks us to wait.
std::optional<double> wait_asked_by(const HttpResponse& response) {
  if (response.status != 403 && response.status != 429) return std::nullopt;
  if (const auto seconds = base::parse_number<unsigned>(response.header("retry-after"))) return *seconds;
  const auto reset = base::parse_number<int64_t>(response.header("x-ratelimit-reset"));
  if (reset && response.header("x-ratelimit-remaining") == "0") return std::difftime(*reset, std::time(nullptr)) + 1;
  if (response.status == 429 || response.body.find("secondary rate limit") != std::string::npos) return 60;
  return std::nullopt;
}

}  // namespace

const json& member_of(const json& object, const char* key) {
  static const json none;
  return object.is_object() && object.contains(key) ? object[key] : none;
}

std::string text_of(const json& object, const char* key) {
  const json& value = member_of(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

std::string github_host() { return environment("GH_HOST").value_or("github.com"); }

bool is_repository(const std::string& name) { return Regex(R"(^\w[\w.-]*/[\w.-]*[\w-][\w.-]*$)").is_found_in(name); }

void expect_repository(const std::string& name) {
  if (!is_repository(name))
    throw_error("'", public_url(name), "' is no repository; give OWNER/NAME, such as ROCm/TheRock");
}

std::optional<std::string> repository_in(const std::string& url) {
  static const Regex form(R"(^(?:\w+://)?(?:[^/@]*@)?([^/:]+)(?::\d+/|[:/])([^/]+/[^/]+?)(?:\.git)?(?:/.*)?$)");
  const Names parts = form.groups_in(url);
  if (parts.empty() || !is_repository(parts[1])) return std::nullopt;
  // GITHUB_API_URL may name a proxy of github.com.
  const std::string server = server_name();
  const Names hosts = {server.substr(0, server.find(':')), github_host()};
  if (!has(hosts, base::lower_case(parts[0]))) return std::nullopt;
  return parts[1];
}

GitHubApi::GitHubApi(std::string repository, Reporter& reporter)
    : repository_(std::move(repository)), url_(concat(api_url(), "/repos/", repository_)), reporter_(reporter) {
  expect_repository(repository_);
  token_ = token_for(server_name());
}

const char* GitHubApi::remedy() const {
  return token_ ? "" : " without a token (set GITHUB_TOKEN, or run gh auth login)";
}

HttpResponse GitHubApi::ask(HttpRequest request) {
  add_new(request.headers, {"Accept: application/vnd.github+json", "X-GitHub-Api-Version: 2022-11-28"});
  if (token_ && origin_of(request.url) == origin_of(url_))
    request.headers.push_back("Authorization: Bearer " + *token_);
  HttpResponse response = send(request);
  if (const auto left = base::parse_number<unsigned>(response.header("x-ratelimit-remaining"))) requests_left_ = *left;
  if (const auto wait = wait_asked_by(response))
    throw TransientError(concat("GitHub's rate limit is used up", remedy()), *wait);
  return response;
}

HttpResponse GitHubApi::get_url(const std::string& url, const std::string& what) {
  HttpResponse response;
  retry(reporter_, [&] {
    response = ask({url});
    if (response.is_success() && !json::accept(response.body))
      throw TransientError(public_url(url) + " answered with broken JSON");
  });
  if (response.status == 404 || response.status == 422)
    throw_error("GitHub shows no ", what, " in ", repository_, response.status == 404 ? remedy() : "");
  if (!response.is_success()) {
    throw UnreachableError(concat(public_url(url), " answered ", response.status, ": ",
                                  text_of(json::parse(response.body, nullptr, false), "message")));
  }
  return response;
}

json GitHubApi::get(const std::string& path, const std::string& what) {
  return json::parse(get_url(url_ + path, what).body);
}

void GitHubApi::get_pages(const std::string& path, const std::string& what, const std::function<bool(json&)>& use) {
  static const Regex next_page(R"re(<([^>]+)>;\s*rel="next")re");
  std::set<std::string> seen;
  for (Names next = {url_ + path}; !next.empty() && seen.insert(next[0]).second;) {
    const HttpResponse response = get_url(next[0], what);
    json page = json::parse(response.body);
    if (!use(page)) return;
    next = next_page.captures_in(response.header("link"));
  }
}

}  // namespace anyccl::release::store
