// Finds where a CI run keeps its artifacts.
#pragma once

#include "release/store/github.hpp"
#include "release/store/store.hpp"

namespace anyccl::release::store {

inline constexpr const char* kTheRock = "ROCm/TheRock";

struct StoreAddress {
  // A location, which may contain {run}, {platform} and {commit}. If it is empty, TheRock's buckets are used.
  std::string store;
  std::string repository = kTheRock;
  std::string platform = "linux";
  // TheRock's buckets are reached through S3's API with the user's key, as its scripts do, and not over plain HTTPS.
  bool uses_key = false;
};

// Replaces each `name`, such as {run}, with `value`. Throws if the value could lead to another location.
std::string filled_in(const std::string& location, const std::string& name, const std::string& value);
// Returns the workflow that builds the repository. It is empty if any workflow may be that one.
std::string usual_workflow(const std::string& repository);

// Returns the possible locations of a run, in the order to try them. Without `run` there are several, because the run
// may be from a fork, or from before the buckets were renamed.
Names locations_of(const StoreAddress& address, const std::string& run_id, const WorkflowRun* run = nullptr);

// Returns where TheRock's scripts keep the artifacts of a run, when they are called from the workflow that is running
// now.
std::string location_in_this_workflow(const StoreAddress& address, const std::string& run_id);

struct StoredBuild {
  std::unique_ptr<Store> store;
  std::vector<StoredFile> files;
  std::optional<WorkflowRun> run = {};
};

// Opens the first of the locations that holds an artifact, or else the first of all. `groups` has the same meaning as
// for Store::list.
StoredBuild open_build(const Names& locations, const Names& groups, DownloadCache& cache, Reporter& reporter);

struct CommitQuery {
  StoreAddress address;
  std::string revision;
  std::string workflow;
  Names groups;
  bool takes_pull_requests = false;
  // Describes what a run's build lacks, or returns nothing if it is complete.
  std::function<std::optional<std::string>(const StoredBuild&)> find_missing;
};

struct CommitSearch {
  struct Rejection {
    WorkflowRun run;
    std::string reason;
  };

  std::string commit;
  std::optional<StoredBuild> build;
  std::vector<Rejection> rejections;
};

// Prefers the run of a push, then the newest. A run's conclusion does not matter: one whose tests failed has a build.
CommitSearch find_build(const CommitQuery& query, DownloadCache& cache, Reporter& reporter);

}  // namespace anyccl::release::store
