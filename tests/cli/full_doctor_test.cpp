#include <gmock/gmock.h>

#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "support/shell.hpp"

namespace anyccl::test {
namespace {

using nlohmann::json;
using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::HasSubstr;
using testing::Not;
using testing::Pair;

// The functions choose a vendor. Deadlines are long, because eight fake GPUs may have to share one busy core.
constexpr const char* kNode = R"sh(
  export ANYCCL_NCCL_LIBRARY=/none ANYCCL_RCCL_LIBRARY=/none FAKE_GPU_PROCESSORS=1
  export ANYCCL_DIRECT_TUNING=box=262144,staging=65536 ANYCCL_CACHE_DIR=$PWD/cache
  nvidia() { export FAKE_GPU_COUNT=$1 LD_LIBRARY_PATH=$FAKES/cuda ANYCCL_NCCL_LIBRARY=$FAKES/${2:-nccl-22809}; }
  amd() { export FAKE_GPU_COUNT=$1 LD_LIBRARY_PATH=$FAKES/hip ANYCCL_RCCL_LIBRARY=$FAKES/rccl-22803 FAKE_GPU_CAPABILITY=94; }
  full() { anyccl doctor --full --quick --deadline-factor 20 "$@"; }
)sh";

// Runs a script that ends in `full`. The report must be both printed and stored, and no tuning table may be kept.
class FullReport {
 public:
  FullReport(const std::string& script, int status) {
    const Outcome run = shell(kNode + script + R"sh( --json > printed; status=$?
      [ ! -e cache ] && cmp printed anyccl-doctor.json && cat printed && exit $status)sh");
    EXPECT_EQ(run.status, status) << run.out << run.errors;
    whole = json::parse(run.out);
    for (const json& stage : whole["stages"]) {
      const std::string name = stage["name"];
      const bool runs_twice = name == "collectives" || name == "killed-rank";
      const std::string key = runs_twice ? name + " " + stage["backend"].get<std::string>() : name;
      stages[key] = stage;
      statuses[key] = stage["status"];
    }
  }

  std::vector<std::string> problems(const std::string& stage) { return stages[stage]["problems"]; }

  json whole;
  std::map<std::string, json> stages;
  std::map<std::string, std::string> statuses;
};

void expect_a_healthy_node_of_eight(const std::string& vendor, const std::string& link) {
  FullReport report(vendor + " 8; full", 0);
  EXPECT_EQ(report.whole["format_version"], 1);
  EXPECT_EQ(report.whole["verdict"], "passed");
  EXPECT_EQ(report.statuses.size(), 8);
  EXPECT_THAT(report.statuses, Each(Pair(testing::_, "passed")));
  const json& vendors = report.stages["collectives vendor"];
  EXPECT_EQ(report.whole["machine"]["drivers"][vendors["device"].get<std::string>()]["links"][0][7]["type"], link);
  EXPECT_EQ(report.stages["links"]["results"]["pairs"].size(), 28);
  EXPECT_EQ(vendors["ranks"], 8);
  EXPECT_EQ(vendors["threads"], false);
  EXPECT_EQ(vendors["results"]["collectives"].size(), 13);
  EXPECT_EQ(report.stages["collectives direct"]["results"]["collectives"], vendors["results"]["collectives"]);
  EXPECT_EQ(report.stages["stress"]["results"]["protocols"].size(), 5);
  EXPECT_GT(report.stages["speed"]["results"]["times"][0]["vendor_us"], 0);
  for (const char* stage : {"killed-rank vendor", "killed-rank direct"}) {
    EXPECT_THAT(report.stages[stage]["results"]["message"], HasSubstr("lost rank 1"));
    EXPECT_EQ(report.stages[stage]["results"]["survivors"], 7);
  }
}

TEST(FullDoctor, PassesOnEightNvidiaGpus) { expect_a_healthy_node_of_eight("nvidia", "nvlink"); }
TEST(FullDoctor, PassesOnEightAmdGpus) { expect_a_healthy_node_of_eight("amd", "xgmi"); }

// With so little effort there is no time for further passes, as on a slow node.
TEST(FullDoctor, TheDefaultModeCoversEveryTypeAndOperatorHoweverShortTheTime) {
  FullReport report("nvidia 2; ANYCCL_DOCTOR_EFFORT=0.000001 anyccl doctor --full --deadline-factor 20", 0);
  EXPECT_EQ(report.whole["quick"], false);
  EXPECT_THAT(report.statuses, Each(Pair(testing::_, "passed")));
  EXPECT_EQ(report.stages["collectives vendor"]["results"]["types_and_operators"], 60);
  EXPECT_GE(report.stages["collectives direct"]["results"]["types_and_operators"], 20);
}

TEST(FullDoctor, AStageThatIsOnlySlowIsIncomplete) {
  FullReport report("nvidia 2; ANYCCL_DOCTOR_EFFORT=1000 anyccl doctor --full --only stress --deadline-factor 0.1", 3);
  EXPECT_EQ(report.statuses["stress"], "skipped");
  EXPECT_THAT(report.stages["stress"]["reason"], HasSubstr("nothing was wrong, but it did not finish within 9 s"));
}

TEST(FullDoctor, RanksShareALoneGpu) {
  FullReport report("nvidia 1 nccl-23203; full", 0);
  EXPECT_EQ(report.statuses.extract("links").mapped(), "not-applicable");
  EXPECT_THAT(report.statuses, Each(Pair(testing::_, "passed")));
  EXPECT_EQ(report.stages["stress"]["ranks"], 4);
  EXPECT_EQ(report.stages["killed-rank vendor"]["results"]["survivors"], 2);
  EXPECT_EQ(FullReport("nvidia 1; full --only speed", 3).statuses["speed"], "not-applicable");
}

TEST(FullDoctor, AWrongResultOfTheLibraryFails) {
  FullReport report("amd 3; FAKE_NCCL_CORRUPT=1 full --only collectives", 1);
  EXPECT_EQ(report.whole["verdict"], "failed");
  EXPECT_THAT(report.problems("collectives vendor"),
              Contains(HasSubstr("wrong result on hip:2: 1 element of all_reduce(")));
  EXPECT_EQ(report.statuses["collectives direct"], "passed");
}

TEST(FullDoctor, AWrongResultOfOurKernelsFails) {
  FullReport report("nvidia 3; FAKE_GPU_CORRUPT=2 full --only collectives --only stress", 1);
  EXPECT_EQ(report.statuses["collectives vendor"], "passed");
  for (const char* stage : {"collectives direct", "stress"}) {
    EXPECT_EQ(report.statuses[stage], "failed");
    EXPECT_THAT(report.problems(stage), Each(HasSubstr("wrong result on cuda:2")));
  }
  const json pairs =
      FullReport("nvidia 3; FAKE_GPU_CORRUPT=2 full --only links", 1).stages["links"]["results"]["pairs"];
  EXPECT_GT(pairs[0]["gb_per_s"], 0);
  EXPECT_EQ(pairs[1], (json{{"gpus", {0, 2}}, {"gb_per_s", nullptr}}));
}

TEST(FullDoctor, AnErrorOfTheLibraryFailsWithItsMessage) {
  FullReport report("nvidia 2; FAKE_NCCL_FAIL=ncclAllGather:3 full --only collectives", 1);
  EXPECT_THAT(report.problems("collectives vendor"), Contains(HasSubstr("all_gather")));
}

TEST(FullDoctor, BrokenPeerAccessFailsAndNamesThePair) {
  FullReport report("nvidia 2; FAKE_GPU_PEER_ACCESS=broken full --only links --only collectives", 1);
  EXPECT_THAT(report.problems("links"), Contains(AllOf(HasSubstr("GPUs 0 and 1"), HasSubstr("claims peer access"))));
  EXPECT_EQ(report.statuses["collectives vendor"], "passed");
  EXPECT_THAT(report.stages["collectives direct"]["reason"], HasSubstr("failed in the links stage"));
}

TEST(FullDoctor, AHostWhoseLinksAreAllBrokenGetsAShortReport) {
  FullReport report("nvidia 8; FAKE_GPU_PEER_ACCESS=broken full --only links", 1);
  EXPECT_EQ(report.stages["links"]["results"]["pairs"].size(), 4);
  ASSERT_EQ(report.problems("links").size(), 5);
  EXPECT_THAT(report.problems("links").back(), HasSubstr("the rest were not tested"));
}

TEST(FullDoctor, RefusedPeerAccessSkipsWhatNeedsIt) {
  FullReport report("amd 2; FAKE_GPU_PEER_ACCESS=refused full", 3);
  EXPECT_EQ(report.whole["verdict"], "incomplete");
  for (const char* stage : {"links", "collectives direct", "stress", "speed", "killed-rank direct"})
    EXPECT_EQ(report.stages[stage]["reason"], "the driver refuses peer access between GPUs 0 and 1") << stage;
  EXPECT_EQ(report.statuses["killed-rank vendor"], "passed");
}

TEST(FullDoctor, AMissingLibrarySkipsWhatNeedsIt) {
  FullReport report("nvidia 2 none; full", 3);
  for (const char* stage : {"collectives vendor", "speed", "killed-rank vendor"})
    EXPECT_EQ(report.stages[stage]["reason"], "NCCL was not found") << stage;
  EXPECT_EQ(report.statuses["stress"], "passed");
}

TEST(FullDoctor, SaysThatThereIsNoGpu) {
  EXPECT_THAT(FullReport("nvidia 0; full", 3).whole["summary"], HasSubstr("No GPU was found"));
}

// Loading a named pipe as a library blocks for ever.
TEST(FullDoctor, AStageThatHangsEndsAtItsDeadline) {
  FullReport report("nvidia 2; mkfifo libnccl.so.2; ANYCCL_NCCL_LIBRARY=$PWD/libnccl.so.2 full --deadline-factor 0.005",
                    1);
  EXPECT_THAT(report.problems("machine"), Contains(HasSubstr("did not finish within 0.45 s")));
}

TEST(FullDoctor, TheTextHasVersionsAndSettingsButNoSecrets) {
  const Outcome run = shell(std::string(kNode) + R"sh(
    nvidia 2; export NCCL_ALGO=Ring NCCL_NET_TOKEN=private HIP_CACHE=https://private OTHER=private HOME=$PWD/private
    FAKE_GPU_LINKS=pcie CUDA_CACHE_PATH=$HOME/cache full --report mine.txt > printed; cmp printed mine.txt && cat printed)sh");
  EXPECT_EQ(run.status, 0) << run.errors;
  for (const char* text : {"report, format 1", "Verdict: passed", "NCCL: version 2.28.9", "cuda:1  Fake NVIDIA GPU",
                           "    1     pcie        -", "NCCL_ALGO=Ring", "NCCL_NET_TOKEN=(hidden)", "=~/cache",
                           "stress on direct, 2 processes on 2 cuda GPUs: passed", "vendor / direct"})
    EXPECT_THAT(run.out, HasSubstr(text));
  EXPECT_THAT(run.out, Not(HasSubstr("private")));
}

TEST(FullDoctor, RefusesWrongUsageBeforeAnyWork) {
  for (const char* command : {"doctor --quick", "doctor --full --only all", "doctor --full --deadline-factor 0",
                              "doctor --full --no-self-test", "run -n 2 anyccl doctor --full"})
    EXPECT_EQ(shell(std::string("anyccl ") + command).status, 2) << command;
  EXPECT_EQ(shell("anyccl doctor --full --report none/a").errors,
            "anyccl: cannot write none/a: No such file or directory\n");
}

}  // namespace
}  // namespace anyccl::test
