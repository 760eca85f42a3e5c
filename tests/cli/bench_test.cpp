#include <gmock/gmock.h>

#include <map>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "support/shell.hpp"

namespace anyccl::test {
namespace {

using nlohmann::json;
using testing::ContainsRegex;
using testing::HasSubstr;

constexpr const char* kOnFakeNccl =
    "LD_LIBRARY_PATH=$FAKES/cuda anyccl bench --library $FAKES/nccl-22809/libnccl.so.2 ";

json report_of(const std::string& command) {
  const Outcome run = shell(command + " --json");
  EXPECT_EQ(run.status, 0) << command << ": " << run.errors;
  json report = json::parse(run.out);
  EXPECT_FALSE(report["results"].empty());
  for (const json& result : report["results"]) EXPECT_EQ(result["wrong"], 0) << command << ": " << result;
  return report;
}

TEST(Bench, ChecksEveryCollectiveTypeAndOperator) {
  const json report = report_of("anyccl bench all --ranks 3 -d all -o all -r all -b 1K -e 100K -f 80 -n 1 -w 0");
  const std::map<std::string, double> bus_factors = {
      {"all_reduce", 4.0 / 3}, {"broadcast", 1}, {"reduce", 1}, {"sendrecv", 1}};
  std::map<std::string, int> seen;
  for (const json& result : report["results"]) {
    const std::string collective = result["collective"];
    ++seen[collective];
    const double algbw = result["algbw"];
    EXPECT_NEAR(algbw, result["bytes"].get<double>() / result["time_us"].get<double>() / 1000, algbw * 1e-9);
    EXPECT_NEAR(result["busbw"], algbw * (bus_factors.contains(collective) ? bus_factors.at(collective) : 2.0 / 3),
                algbw * 1e-9);
  }
  EXPECT_EQ(seen.size(), 13);
  EXPECT_EQ(seen["reduce"], 12 * 5 * 3 * 2 * 2);
  EXPECT_EQ(seen["all_to_all"], 12 * 2);
}

TEST(Bench, PrintsTheTableOfNcclTests) {
  const Outcome run = shell("anyccl bench all_gather_perf -b 1K -e 3K -i 1K -d half -n 2");
  EXPECT_EQ(run.status, 0);
  std::vector<std::string> rows = base::split(run.out, '\n');
  std::erase_if(rows, [](const std::string& line) { return line.starts_with('#'); });
  ASSERT_EQ(rows.size(), 3);
  EXPECT_THAT(rows[1], testing::MatchesRegex(" +2048 +512 +half +none +-1( +[0-9.]+ +[0-9.]+ +[0-9.]+ +0){2}"));
  EXPECT_THAT(run.out, ContainsRegex("# +size +count +type +redop +root( +time +algbw +busbw +#wrong){2}"));
  EXPECT_THAT(run.out, HasSubstr("# Out of bounds values : 0 OK\n# Avg bus bandwidth    : "));
}

TEST(Bench, RunsRanksAsProcessesThreadsOrFromOneThread) {
  EXPECT_EQ(report_of("anyccl bench all -e 64K -n 2 --ranks 2 -t 2 -g 2 -m 2 -R 1 -a 3")["ranks"], 8);
  EXPECT_EQ(report_of("anyccl bench all -e 64K -n 2 -g 3 -z 1 -N 2")["ranks"], 3);
  EXPECT_EQ(report_of("anyccl run -n 3 -- anyccl bench all_reduce -e 0")["ranks"], 3);
}

TEST(Bench, RunsUnderMpirunAndThroughWrapperScripts) {
  EXPECT_EQ(report_of("mpirun --allow-run-as-root --oversubscribe -n 3 anyccl bench all_reduce -e 1K")["ranks"], 3);
  // This imitates MPICH's launcher, which gives no job id. Each rank has its own parent, and the launcher is their
  // grandparent.
  EXPECT_EQ(report_of(R"(two() { for r in 0 1; do PMI_RANK=$r PMI_SIZE=2 bash -c '"$@"; exit' - "$@" & done; wait; }
                         two anyccl bench all_reduce -e 1K -T 60)")["ranks"],
            2);
}

TEST(Bench, MeasuresANamedLibrary) {
  EXPECT_THAT(report_of(std::string(kOnFakeNccl) + "all --ranks 2 -e 4K -n 2 -G 2")["description"],
              HasSubstr("NCCL 2.28.9"));
  EXPECT_THAT(
      report_of(
          "ANYCCL_RCCL_LIBRARY=$FAKES/rccl-22005 anyccl bench all_reduce -g 3 -e 4K -d all -o all -n 1")["description"],
      HasSubstr("RCCL 2.20.5"));
  EXPECT_THAT(
      report_of(
          "anyccl bench all --ranks 3 -e 4K --memory host --library $FAKES/host-22703/libnccl.so.2")["description"],
      HasSubstr("on host memory"));
}

TEST(Bench, SkipsATypeThatTheLibraryLacksOnlyAmongAll) {
  const std::string command = std::string("FAKE_GPU_CAPABILITY=80 ") + kOnFakeNccl + "all_reduce -e 1K -d ";
  EXPECT_EQ(report_of(command + "all")["skipped"].size(), 2);
  EXPECT_EQ(shell(command + "f8e4m3").status, 1);
}

TEST(Bench, AWrongResultOnAnyRankExitsWithOne) {
  const Outcome run = shell(std::string("FAKE_NCCL_CORRUPT=1 ") + kOnFakeNccl + "all_reduce --ranks 2 -e 256K -n 1");
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.out, HasSubstr("# Out of bounds values : 2 FAILED"));
  EXPECT_THAT(run.errors, HasSubstr("wrong"));
}

TEST(Bench, WritesAPlotAndJsonFiles) {
  const Outcome run = shell(R"sh(mkdir 'a<&b'; ln -s $FAKES/host-22703/libnccl.so.2 'a<&b/'
    anyccl bench all_reduce -b 0 -e 64K -f 16 --memory host --library 'a<&b' --plot p.svg -J r.json > /dev/null &&
    python3 -c 'import json, xml.dom.minidom as x; d = x.parse("p.svg")
print(len(d.getElementsByTagName("polyline")), "a<&b" in "".join(n.data for t in d.getElementsByTagName("text") for n in t.childNodes),
      len(json.load(open("r.json"))["results"]))')sh");
  EXPECT_EQ(run.out, "4 True 12\n") << run.errors;
}

TEST(Bench, BadInputIsNamed) {
  for (const auto& [flags, status, phrase] : {std::tuple{"all_redux", 2, "unknown collective 'all_redux'"},
                                              {"all_reduce -d float128", 2, "unknown type"},
                                              {"all_reduce -b 1X", 2, "-b is '1X'"},
                                              {"all_reduce -b 2K -e 1K", 2, "is above -e"},
                                              {"all_reduce -b 0 -e 1G -i 1", 2, "raise -i"},
                                              {"all_reduce -n 0", 2, "-n is 0"},
                                              {"all_reduce -G 1", 2, "needs a GPU"},
                                              {"broadcast -e 8 -r 2", 2, "there are 2 ranks"},
                                              {"all_reduce -e 8 --plot no/such.svg", 1, "cannot write no/such.svg"},
                                              {"all_reduce -e 8 --library ./none.so", 1, "no such file"}}) {
    const Outcome run = shell(std::string("anyccl bench ") + flags);
    EXPECT_EQ(run.status, status) << flags;
    EXPECT_THAT(run.errors, HasSubstr(phrase));
  }
}

}  // namespace
}  // namespace anyccl::test
