#include "release/store/runs.hpp"

#include <nlohmann/json.hpp>

#include "base/environment.hpp"
#include "release/artifact/name.hpp"
#include "release/support/dates.hpp"
#include "release/support/regex.hpp"

namespace anyccl::release::store {
namespace {

using base::concat;

// TheRock's buckets are public, so they are read over plain HTTPS. A request signed for another account would be
// denied.
std::string bucket_url(const std::string& bucket, bool uses_key) {
  const bool has_endpoint = base::environment("AWS_ENDPOINT_URL_S3") || base::environment("AWS_ENDPOINT_URL");
  return has_endpoint || uses_key ? "s3://" + bucket : "https://" + bucket + ".s3.us-east-2.amazonaws.com";
}

Names therock_locations(const StoreAddress& address, const WorkflowRun* run) {
  const std::string& repository = address.repository;
  constexpr const char* kFolder = "/{run}-{platform}/";
  constexpr const char* kRenamedOn = "2025-11-11";
  const std::string release = base::environment("RELEASE_TYPE").value_or("ci");
  if (!has({"ci", "dev", "dev-bkc", "nightly", "nightly-bkc", "prerelease"}, release))
    throw_error("RELEASE_TYPE is '", release, "'; expected ci, dev, nightly or prerelease");
  if (release != "ci")
    return {bucket_url("therock-" + release.substr(0, release.find('-')) + "-artifacts", address.uses_key) + kFolder};

  expect_repository(repository);
  const bool is_therock = base::lower_case(repository) == base::lower_case(kTheRock);
  std::string owner_and_name = is_therock ? kTheRock : repository;
  std::ranges::replace(owner_and_name, '/', '-');
  // A run from the day of the renaming may be in either bucket.
  Names buckets = {"therock-ci-artifacts", "therock-artifacts"};
  if (run != nullptr && !run->created_at.starts_with(kRenamedOn))
    buckets = {buckets[run->created_at < kRenamedOn ? 1 : 0]};
  Names locations;
  for (const std::string& bucket : buckets) {
    if (is_therock && (run == nullptr || !run->is_from_fork))
      locations.push_back(bucket_url(bucket, address.uses_key) + kFolder);
    if (!is_therock || run == nullptr || run->is_from_fork)
      locations.push_back(concat(bucket_url(bucket + "-external", address.uses_key), "/", owner_and_name, kFolder));
  }
  return locations;
}

bool is_this_a_pull_request_from_a_fork() {
  const std::optional<std::string> path = base::environment("GITHUB_EVENT_PATH");
  if (base::environment("GITHUB_EVENT_NAME") != "pull_request" || !path) return false;
  const nlohmann::json event = nlohmann::json::parse(OpenFile(*path).content(), nullptr, false);
  if (event.is_discarded()) throw_error(*path, ", which GITHUB_EVENT_PATH names, is not JSON");
  const nlohmann::json* member = &event;
  for (const char* key : {"pull_request", "head", "repo", "fork"}) member = &member_of(*member, key);
  return *member == true;
}

bool has_artifacts(const std::vector<StoredFile>& files) {
  return std::ranges::any_of(files,
                             [](const StoredFile& file) { return !artifact::archive_extension(file.name).empty(); });
}

}  // namespace

std::string filled_in(const std::string& location, const std::string& name, const std::string& value) {
  if (location.find(name) != std::string::npos && !Regex(R"(^\w[\w.+-]*$)").is_found_in(value))
    throw_error("'", value, "' cannot stand for ", name, " in ", public_url(location));
  return base::replace_all(location, name, value);
}

std::string usual_workflow(const std::string& repository) {
  return base::lower_case(repository) == base::lower_case(kTheRock) ? "multi_arch_ci.yml" : "";
}

Names locations_of(const StoreAddress& address, const std::string& run_id, const WorkflowRun* run) {
  Names locations = address.store.empty() ? therock_locations(address, run) : Names{address.store};
  for (std::string& location : locations) {
    if (run == nullptr && location.find("{commit}") != std::string::npos)
      throw_error(public_url(location), " needs a commit; give --commit");
    location = filled_in(filled_in(location, "{run}", run_id), "{platform}", address.platform);
    if (run != nullptr) location = filled_in(location, "{commit}", run->commit);
  }
  return locations;
}

std::string location_in_this_workflow(const StoreAddress& address, const std::string& run_id) {
  if (!address.store.empty()) return locations_of(address, run_id)[0];
  WorkflowRun run;
  run.created_at = date_text(std::time(nullptr));
  run.is_from_fork = is_this_a_pull_request_from_a_fork();
  return locations_of(address, run_id, &run)[0];
}

StoredBuild open_build(const Names& locations, const Names& groups, DownloadCache& cache, Reporter& reporter) {
  std::optional<StoredBuild> first;
  std::optional<std::string> failure;
  for (const std::string& location : locations) {
    StoredBuild build{open_store(location, cache, reporter), {}};
    try {
      build.files = build.store->list(groups);
    } catch (const UnreachableError& error) {
      if (!failure) failure = error.what();
    }
    if (has_artifacts(build.files)) return build;
    if (!first) first = std::move(build);
  }
  if (failure) throw UnreachableError(*failure);
  return std::move(*first);
}

CommitSearch find_build(const CommitQuery& query, DownloadCache& cache, Reporter& reporter) {
  GitHub github(query.address.repository, reporter);
  CommitSearch search{github.resolve(query.revision), {}, {}};
  std::vector<WorkflowRun> runs = github.runs_of(search.commit, query.workflow);
  sort_by_preference(runs);
  for (const WorkflowRun& run : runs) {
    if (!run.builds_its_commit() && !query.takes_pull_requests) {
      search.rejections.push_back(
          {run, "its event, " + run.event + ", does not build the commit itself (--pull-requests takes it)"});
      continue;
    }
    StoredBuild build = open_build(locations_of(query.address, run.id, &run), query.groups, cache, reporter);
    if (const auto lack = has_artifacts(build.files) ? query.find_missing(build) : "there are no artifacts") {
      search.rejections.push_back({run, concat("in ", build.store->location(), ", ", *lack)});
      continue;
    }
    build.run = run;
    search.build = std::move(build);
    break;
  }
  return search;
}

}  // namespace anyccl::release::store
