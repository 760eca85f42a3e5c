// Says which tests run on which GPU family. The keys and rules are those of TheRock's table of tests.
#pragma once

#include "release/topology/families.hpp"
#include "release/topology/topology.hpp"

namespace anyccl::release::topology {

struct TestJob : Entity {
  struct OnPlatform {
    std::string job_name;
    int64_t shards = 1;
    Names include_family;
    Names exclude_family;
    std::optional<Names> multi_gpu;
  };

  std::map<std::string, OnPlatform> platforms;
  std::map<std::string, std::string> extra;  // These are passed on to the workflow unchanged.
};

// `findings` must outlive the result.
std::vector<TestJob> read_test_table(const std::string& path, Findings& findings);
// Adds the table's faults to the findings that it was read with.
void check_test_table(const std::vector<TestJob>& jobs, const FamilyTable& families);

bool runs_on(const TestJob& job, const std::string& platform, const std::string& family, const FamilyTable& families);

}  // namespace anyccl::release::topology
