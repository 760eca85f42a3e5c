// Our loader against a real HIP 6.3, whose prefix is in ANYCCL_TEST_HIP. That HIP needs its own, newer C++ runtime, so
// it is loaded by the `anyccl` command and not by this process.
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>

#include "base/environment.hpp"
#include "runtime/gpu/driver_abi.hpp"
#include "support/platform.hpp"
#include "support/shell.hpp"

namespace anyccl::test {
namespace {

using testing::HasSubstr;

class RealHip : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(prefix_ + "/lib/libamdhip64.so.6")) GTEST_SKIP() << "ANYCCL_TEST_HIP names no HIP";
  }

  // The GPUs are hidden, so that the answer is the same on a machine that has some.
  std::string error_with(const std::string& setting) const {
    const Outcome outcome = shell("ANYCCL_RCCL_LIBRARY=/nowhere ROCR_VISIBLE_DEVICES=-1 " + setting +
                                  " anyccl doctor --json --no-self-test");
    return nlohmann::json::parse(outcome.out)["drivers"]["hip"]["error"];
  }

  const std::string prefix_ = base::environment("ANYCCL_TEST_HIP").value_or("/nonexistent");
};

// Every symbol that anyccl needs is resolved before HIP is started.
TEST_F(RealHip, LoadsAndItsOwnErrorComesThroughWhenThereIsNoGpu) {
  EXPECT_THAT(error_with("LD_LIBRARY_PATH='" + prefix_ + "/lib'"), HasSubstr("the HIP runtime could not start: "));
}

TEST_F(RealHip, HasTheOptionalSymbolsToo) {
  const std::string symbols = shell("nm --dynamic --defined-only '" + prefix_ + "/lib/libamdhip64.so.6'").out;
#define EXPECT_HIP(field, name, parameters) EXPECT_NE(symbols.find(" " #name "@@"), std::string::npos) << #name;
#define EXPECT_SHARED(field, cuda_name, name, parameters) EXPECT_HIP(field, name, parameters)
  ANYCCL_OPTIONAL_GPU_CALLS(EXPECT_SHARED)
  ANYCCL_OPTIONAL_HIP_CALLS(EXPECT_HIP)
}

// Whether it loads in this way depends on the age of the system's C++ runtime.
TEST_F(RealHip, UnderRocmPathItStartsOrTheLoaderSaysWhyNot) {
  EXPECT_THAT(
      error_with("ROCM_PATH='" + prefix_ + "'"),
      testing::AnyOf(HasSubstr("could not start: "), testing::ContainsRegex("does not load.*version .* not found")));
}

}  // namespace
}  // namespace anyccl::test
