#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <set>

#include "base/text.hpp"
#include "support/shell.hpp"

namespace anyccl::test {
namespace {

using testing::HasSubstr;

constexpr const char* kTwoFakeGpus = R"sh(
  export LD_LIBRARY_PATH=$FAKES/cuda ANYCCL_NCCL_LIBRARY=$FAKES/nccl-22809 FAKE_GPU_COUNT=2 FAKE_GPU_PROCESSORS=1
  export ANYCCL_CACHE_DIR=$PWD/cache ANYCCL_DIRECT_TUNING=box=65536,staging=65536
)sh";

TEST(Tune, MeasuresAllGpusAndTheDoctorListsTheTable) {
  const Outcome run = shell(std::string(kTwoFakeGpus) + R"sh(
    anyccl tune --max-bytes 1K --json && anyccl doctor --no-self-test >&2)sh");
  ASSERT_EQ(run.status, 0) << run.errors;
  const nlohmann::json report = nlohmann::json::parse(run.out);
  EXPECT_EQ(report["ranks"], 2);
  std::set<std::string> measured;
  for (const nlohmann::json& row : report["results"])
    measured.insert({row["collective"], row["buffers"], row["elements"]});
  EXPECT_THAT(measured,
              testing::IsSupersetOf({"all_reduce", "broadcast", "send", "symmetric", "registered", "float16_sum"}));
  EXPECT_THAT(report["table"], HasSubstr("cache/tuning/2-ranks"));
  EXPECT_THAT(run.errors, HasSubstr(report["table"].get<std::string>()));
}

TEST(Tune, AFirstJobThatFindsOurKernelsWrongUsesTheLibraryAndTheDoctorSaysWhy) {
  const Outcome run = shell(std::string(kTwoFakeGpus) + R"sh(
    export ANYCCL_BACKEND=auto
    ANYCCL_AUTOTUNE= FAKE_GPU_CORRUPT=1 ANYCCL_LOG=1 anyccl bench all_reduce --ranks 2 --device gpu -b 8 -e 8 -n 1 &&
      anyccl doctor --no-self-test)sh");
  ASSERT_EQ(run.status, 0) << run.errors;
  EXPECT_THAT(run.out, AllOf(HasSubstr("back end vendor"), HasSubstr("differ in the result of all_reduce")));
  EXPECT_THAT(run.errors, HasSubstr("using only the vendor back end"));
}

TEST(Tune, PrintsOneTableUnderALauncher) {
  const Outcome run =
      shell(std::string(kTwoFakeGpus) + "anyccl run -n 2 -- anyccl tune --max-bytes 1K | grep -c 'Stored in'");
  EXPECT_EQ(run.out, "1\n") << run.errors;
}

constexpr const char* kTuneCpus = R"sh(
  export ANYCCL_CACHE_DIR=$PWD/cache
  anyccl tune --device cpu --max-bytes 16K --json > report && table=$(echo cache/tuning/cpu/2-*.txt)
  bench() { anyccl bench all_reduce --ranks 2 -b 1M -e 1M -n 1 -w 0 > /dev/null; }
)sh";

TEST(Tune, MeasuresCpusWithRanksThatAreProcesses) {
  const Outcome run = shell(std::string(kTuneCpus) + R"sh(bench && cat report && cat "$table" >&2)sh");
  ASSERT_EQ(run.status, 0) << run.errors;
  const nlohmann::json report = nlohmann::json::parse(run.out);
  EXPECT_EQ(report["ranks"], 2);
  std::set<std::string> measured;
  for (const nlohmann::json& row : report["results"]) {
    measured.insert(row["setting"].get<std::string>());
    EXPECT_LE(row["bytes"], 16384);
  }
  EXPECT_THAT(measured, testing::IsSupersetOf({"sliced_from", "string_copy_from", "single_copy_from"}));
  EXPECT_THAT(run.errors, HasSubstr("anyccl-cpu-tuning 1\n"));
}

TEST(Tune, DoesNotTryTheKernelsCopiesWhereTheyAreTurnedOff) {
  const Outcome run = shell("ANYCCL_CACHE_DIR=cache ANYCCL_SINGLE_COPY=0 anyccl tune --device cpu --max-bytes 16K");
  ASSERT_EQ(run.status, 0) << run.errors;
  EXPECT_THAT(run.out, HasSubstr("sliced_from"));
  EXPECT_THAT(run.out, testing::Not(HasSubstr("single_copy_from")));
}

TEST(Tune, AMistakeInATableForCpusIsNamed) {
  for (const auto& [text, error] : {std::pair("anyccl-cpu-tuning 1\\npeace=1", "line 2, has 'peace=1'"),
                                    std::pair("anyccl-cpu-tuning 2", "line 1, is not 'anyccl-cpu-tuning 1'")}) {
    const Outcome run = shell(kTuneCpus + base::concat("printf '", text, R"sh(' > "$table"
      anyccl doctor --no-self-test | grep -F "tuning table $PWD/$table: " && ! bench && rm "$table" && bench)sh"));
    EXPECT_EQ(run.status, 0);
    EXPECT_THAT(run.out, HasSubstr(error));
    EXPECT_THAT(run.errors, HasSubstr(error));
  }
}

TEST(Tune, SaysWhyItCannot) {
  EXPECT_EQ(shell("anyccl tune --max-bytes lots").status, 2);
  const Outcome run = shell("anyccl tune --device cpu --ranks 1");
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.errors, HasSubstr("two or more ranks"));
}

}  // namespace
}  // namespace anyccl::test
