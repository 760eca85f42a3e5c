// Where a run of CI keeps its artifacts.
#pragma once

#include "release/store/github.hpp"
#include "release/store/store.hpp"

namespace anyccl::release::store {

inline constexpr const char* kTheRock = "ROCm/TheRock";

struct Address {
  // A location that may have {run}, {platform} and {commit} in it. If empty, TheRock's buckets.
  std::string store;
  std::string repository = kTheRock;
  std::string platform = "linux";
};

// With `value` for each `name`, such as {run}. Refuses a value that could lead elsewhere.
std::string filled_in(const std::string& location, const std::string& name, const std::string& value);
// Empty where any may be the one that builds.
std::string usual_workflow(const std::string& repository);

// In the order to try them: without GitHub's word on a run, it may be a fork's, or from before the buckets were
// renamed.
Names locations_of(const Address& address, const std::string& run_id, const Run* run = nullptr);

struct Build {
  std::unique_ptr<Store> store;
  std::vector<StoredFile> files;
  std::optional<Run> run = {};
};

// The first of the locations that holds an artifact; failing that, the first. `groups` is as for Store::list.
Build open_build(const Names& locations, const Names& groups, Cache& cache, Reporter& reporter);

struct CommitQuery {
  Address address;
  std::string revision;
  std::string workflow;
  Names groups;
  bool takes_pull_requests = false;
  // What a run's files lack, if anything.
  std::function<std::optional<std::string>(const std::vector<StoredFile>&)> find_lack;
};

struct CommitSearch {
  struct Rejection {
    Run run;
    std::string reason;
  };

  std::string commit;
  std::optional<Build> build;
  std::vector<Rejection> rejections;
};

// Prefers the run of a push, then the newest. A run's conclusion does not matter: one whose tests failed has a build.
CommitSearch find_build(const CommitQuery& query, Cache& cache, Reporter& reporter);

}  // namespace anyccl::release::store
