#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <set>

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

TEST(Tune, SaysWhyItCannot) {
  EXPECT_EQ(shell("anyccl tune --max-bytes lots").status, 2);
  const Outcome run = shell("anyccl tune --device cpu");
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.errors, HasSubstr("ask for a GPU"));
}

}  // namespace
}  // namespace anyccl::test
