#include "release/store/github.hpp"

#include <fcntl.h>
#include <sys/wait.h>

#include <array>
#include <ctime>
#include <nlohmann/json.hpp>
#include <set>

#include "base/environment.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "release/input/pattern.hpp"

namespace anyccl::release::store {
namespace {

using base::concat;
using base::environment;
using nlohmann::json;

std::string api_of(const std::string& host) {
  if (host == "github.com" || host.ends_with(".ghe.com")) return "https://api." + host;
  return "https://" + host + "/api/v3";
}

std::optional<std::string> ask_gh(const std::string& host) try {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return std::nullopt;
  const base::Descriptor answer(ends[0]);
  base::Descriptor output(ends[1]);
  const base::Descriptor nowhere(open("/dev/null", O_RDWR | O_CLOEXEC));
  // A locked keyring can keep it waiting for ever.
  const pid_t gh =
      base::spawn({{"gh", "auth", "token", "--hostname=" + host}, {}, nowhere.get(), output.get(), nowhere.get(), [] {
                     alarm(20);
                   }});
  output.reset();
  int status = 0;
  waitpid(gh, &status, 0);
  std::string token(4096, '\0');
  const ssize_t size = status == 0 ? ::read(answer.get(), token.data(), token.size()) : 0;
  if (size <= 0) return std::nullopt;
  return std::string(base::trim(token.substr(0, static_cast<size_t>(size))));
} catch (const std::system_error&) {
  return std::nullopt;
}

std::optional<std::string> token_for(const std::string& api) {
  std::string host = origin_of(api).substr(api.find("://") + 3);
  if (host.starts_with("api.")) host.erase(0, 4);
  const bool is_in_the_cloud = host == "github.com" || host.ends_with(".ghe.com");
  Names variables;
  if (!is_in_the_cloud) variables = {"GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"};
  // In Actions, GITHUB_TOKEN is for the server that GITHUB_API_URL names.
  if (is_in_the_cloud || environment("GITHUB_API_URL")) add_new(variables, {"GH_TOKEN", "GITHUB_TOKEN"});
  for (const std::string& variable : variables) {
    if (const auto token = environment(variable.c_str())) return std::string(base::trim(*token));
  }
  return ask_gh(host);
}

std::string text_of(const json& object, const char* key) {
  return object.is_object() && object.contains(key) && object[key].is_string() ? object[key].get<std::string>() : "";
}

// How long a rate limit asks us to wait, if that is what the answer is.
std::optional<double> wait_asked_by(const Response& response) {
  if (response.status != 403 && response.status != 429) return std::nullopt;
  if (const auto seconds = base::parse_number<unsigned>(response.header("retry-after"))) return *seconds;
  const auto reset = base::parse_number<int64_t>(response.header("x-ratelimit-reset"));
  if (reset && response.header("x-ratelimit-remaining") == "0") return std::difftime(*reset, std::time(nullptr)) + 1;
  if (response.status == 429 || response.body.find("secondary rate limit") != std::string::npos) return 60;
  return std::nullopt;
}

}  // namespace

bool Run::builds_its_commit() const { return has({"push", "merge_group", "schedule", "workflow_dispatch"}, event); }

void expect_repository(const std::string& name) {
  if (!Pattern(R"(^\w[\w.-]*/[\w.-]*[\w-][\w.-]*$)").is_found_in(name))
    refuse("'", public_url(name), "' is no repository; give OWNER/NAME, such as ROCm/TheRock");
}

GitHub::GitHub(std::string repository, Reporter& reporter)
    : repository_(std::move(repository)),
      api_(environment("GITHUB_API_URL").value_or(api_of(environment("GH_HOST").value_or("github.com")))),
      reporter_(reporter) {
  expect_repository(repository_);
  if (api_.ends_with('/')) api_.pop_back();
  token_ = token_for(api_);
}

Response GitHub::get(const std::string& url, const std::string& what) {
  Request request{.url = url, .headers = {"Accept: application/vnd.github+json", "X-GitHub-Api-Version: 2022-11-28"}};
  if (token_ && origin_of(url) == origin_of(api_)) request.headers.push_back("Authorization: Bearer " + *token_);
  const char* remedy = token_ ? "" : " without a token (set GITHUB_TOKEN, or run gh auth login)";
  Response response;
  retry(reporter_, [&] {
    response = send(request);
    if (const auto wait = wait_asked_by(response))
      throw Transient(concat("GitHub's rate limit is used up", remedy), *wait);
    if (response.is_success() && !json::accept(response.body))
      throw Transient(public_url(url) + " answered with broken JSON");
  });
  if (response.status == 404 || response.status == 422)
    refuse("GitHub shows no ", what, " in ", repository_, response.status == 404 ? remedy : "");
  if (!response.is_success()) {
    throw Unreachable(concat(public_url(url), " answered ", response.status, ": ",
                             text_of(json::parse(response.body, nullptr, false), "message")));
  }
  return response;
}

std::string GitHub::resolve(const std::string& revision) {
  if (Pattern("^[[:xdigit:]]{40}$").is_found_in(revision)) return base::lower_case(revision);
  const Response response =
      get(concat(api_, "/repos/", repository_, "/commits/", percent_encode(revision)), "commit " + revision);
  std::string commit = text_of(json::parse(response.body), "sha");
  if (commit.empty()) refuse("'", revision, "' is no commit of ", repository_);
  return commit;
}

std::vector<Run> GitHub::runs_of(const std::string& commit, const std::string& workflow) {
  static const Pattern next_page(R"re(<([^>]+)>;\s*rel="next")re");
  std::vector<Run> runs;
  std::set<std::string> seen;
  Names next = {concat(api_, "/repos/", repository_, "/actions/",
                       workflow.empty() ? "" : "workflows/" + percent_encode(workflow) + "/",
                       "runs?per_page=100&head_sha=", percent_encode(commit))};
  while (!next.empty() && seen.insert(next[0]).second) {
    const Response response = get(next[0], workflow.empty() ? "runs" : "workflow " + workflow);
    json page = json::parse(response.body);
    if (!page.is_object() || !page["workflow_runs"].is_array())
      throw Unreachable(public_url(next[0]) + " answered with no list of runs");
    for (json& run : page["workflow_runs"]) {
      if (!run.is_object() || !run["id"].is_number_unsigned()) continue;
      const std::string head = text_of(run["head_repository"], "full_name");
      runs.push_back({run["id"].dump(), text_of(run, "head_sha"), text_of(run, "event"), text_of(run, "status"),
                      text_of(run, "conclusion"), text_of(run, "created_at"), text_of(run, "html_url"),
                      base::lower_case(head) != base::lower_case(text_of(run["repository"], "full_name"))});
    }
    next = next_page.captures_in(response.header("link"));
  }
  std::ranges::stable_sort(runs, std::greater(), &Run::created_at);
  return runs;
}

}  // namespace anyccl::release::store
