#include "runtime/bootstrap/launcher.hpp"

#include <gmock/gmock.h>

#include <map>

#include "runtime/core/failure.hpp"

namespace anyccl::runtime {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

JobInfo launch_with(const std::map<std::string, std::string>& variables) {
  return read_job_info(
      [&](const char* name) { return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt; });
}

TEST(Launcher, TheInnermostGivesAllValues) {
  const JobInfo launch = launch_with({{"RANK", "1"},
                                      {"WORLD_SIZE", "4"},
                                      {"OMPI_COMM_WORLD_RANK", "0"},
                                      {"OMPI_COMM_WORLD_SIZE", "2"},
                                      {"OMPI_COMM_WORLD_LOCAL_RANK", "0"},
                                      {"SLURM_PROCID", "7"},
                                      {"SLURM_STEP_NUM_TASKS", "8"}});
  EXPECT_EQ(launch.launcher, "torchrun");
  EXPECT_EQ(launch.rank, 1);
  EXPECT_EQ(launch.size, 4);
  EXPECT_EQ(launch.local_rank, std::nullopt);
}

TEST(Launcher, AWrapperThatCopiesMpirunsVariablesKeepsMpi) {
  const JobInfo launch = launch_with({{"RANK", "1"},
                                      {"WORLD_SIZE", "4"},
                                      {"OMPI_COMM_WORLD_RANK", "1"},
                                      {"OMPI_COMM_WORLD_SIZE", "4"},
                                      {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}});
  EXPECT_TRUE(launch.by_mpi);
  EXPECT_TRUE(launch.spans_hosts());
}

TEST(Launcher, ABatchScriptIsNoRank) {
  EXPECT_EQ(launch_with({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}, {"SLURM_JOB_ID", "1"}}).size, 1);
}

TEST(Launcher, ReadsSlurmsTasksOfEachNode) {
  for (const auto& [node, tasks] : {std::pair{"0", 4}, {"1", 4}, {"2", 3}, {"13", 1}}) {
    const JobInfo launch = launch_with({{"SLURM_PROCID", "0"},
                                        {"SLURM_STEP_NUM_TASKS", "22"},
                                        {"SLURM_STEP_TASKS_PER_NODE", "4(x2),3,1(x11)"},
                                        {"SLURM_NODEID", node}});
    EXPECT_EQ(launch.local_size, tasks);
    EXPECT_TRUE(launch.spans_hosts());
  }
}

TEST(Launcher, BadValuesNameTheirVariable) {
  EXPECT_THAT([] { launch_with({{"RANK", "one"}, {"WORLD_SIZE", "2"}}); },
              ThrowsMessage<Failure>(HasSubstr("RANK is 'one'")));
  EXPECT_THAT([] { launch_with({{"RANK", "2"}, {"WORLD_SIZE", "2"}}); },
              ThrowsMessage<Failure>(HasSubstr("not below WORLD_SIZE")));
  EXPECT_EQ(launch_with({{"RANK", " 1\r"}, {"WORLD_SIZE", "2\n"}}).rank, 1);
}

TEST(Failure, NamesRanksInRuns) {
  EXPECT_EQ(name_ranks({3}), "rank 3");
  EXPECT_EQ(name_ranks({0, 1, 3, 4, 5, 9}), "ranks 0, 1, 3-5, 9");
}

}  // namespace
}  // namespace anyccl::runtime
