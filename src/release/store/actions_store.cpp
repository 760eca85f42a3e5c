#include "release/store/actions_store.hpp"

#include <nlohmann/json.hpp>

#include "release/support/regex.hpp"

namespace anyccl::release::store {

using base::concat;
using nlohmann::json;

ActionsStore::ActionsStore(std::shared_ptr<GitHubApi> github, const std::string& run, DownloadCache& cache,
                           Reporter& reporter)
    : WebStore(concat(github->url(), "/actions/runs/", run, "/artifacts"), cache, reporter),
      github_(std::move(github)) {
  static const Regex digest("^sha256:([0-9a-f]{64})$");
  std::map<std::string, json> newest;  // Each attempt of a run may upload under the same name, and the newest wins.
  github_->get_pages(concat("/actions/runs/", run, "/artifacts?per_page=100"), "run " + run, [&](const json& page) {
    if (!member_of(page, "artifacts").is_array())
      throw UnreachableError(location() + " answered with no list of artifacts");
    for (const json& each : page["artifacts"]) {
      if (!member_of(each, "id").is_number_unsigned()) continue;
      json& known = newest[text_of(each, "name")];
      if (known.is_null() || known["id"] < each["id"]) known = each;
    }
    return true;
  });
  for (const auto& [name, each] : newest) {
    if (member_of(each, "expired") == true) {
      expired_.push_back(name);
      continue;
    }
    Artifact& artifact = artifacts_[name];
    artifact.file = {.name = name, .version = each["id"].dump()};
    if (member_of(each, "size_in_bytes").is_number_unsigned())
      artifact.file.size = each["size_in_bytes"].get<uint64_t>();
    if (const Names found = digest.captures_in(text_of(each, "digest")); !found.empty()) artifact.sha256 = found[0];
  }
}

std::vector<StoredFile> ActionsStore::list(const Names& /*groups*/) {
  std::vector<StoredFile> files;
  files.reserve(artifacts_.size());
  for (const auto& [name, artifact] : artifacts_) files.push_back(artifact.file);
  return files;
}

std::optional<std::string> ActionsStore::checksum(const std::string& archive) { return artifacts_.at(archive).sha256; }

// Each try starts again at the API, because the link that it redirects to expires after a minute.
HttpResponse ActionsStore::ask(const std::string& name, HttpRequest request) {
  request.url = concat(github_->url(), "/actions/artifacts/", artifacts_.at(name).file.version, "/zip");
  HttpResponse response = github_->ask(std::move(request));
  if (response.status == 410) throw ExpiredError("the artifact " + name + " has expired");
  if (response.status == 403 && response.body.find("AuthenticationFailed") != std::string::npos)
    throw TransientError("the link to the artifact " + name + " has run out");
  if (!response.is_success() && response.status != 416 && !github_->has_token())
    throw UnreachableError("GitHub gives out no artifact without a token; set GITHUB_TOKEN, or run gh auth login");
  return response;
}

}  // namespace anyccl::release::store
