#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "support/shell.hpp"

namespace anyccl::test {
namespace {

using nlohmann::json;
using testing::Contains;
using testing::EndsWith;
using testing::HasSubstr;

// `put FAKE FOLDER` copies a fake library. `doctor` empties PATH, so that the search finds none of the machine's
// Pythons.
constexpr const char* kPrelude = R"sh(
  put() { mkdir -p "$2"; cp -L "$FAKES/$1"/lib?ccl.so.? "$2"; }
  doctor() { local command; command=$(command -v anyccl); PATH=/none "$command" doctor "$@"; }
  unset VIRTUAL_ENV CONDA_PREFIX PYTHONPATH
  export LD_LIBRARY_PATH=$FAKES/cuda:$FAKES/hip FAKE_GPU_COUNT=2
)sh";

json doctor_report(const std::string& script) {
  const Outcome run = shell(kPrelude + script + " doctor --json");
  EXPECT_EQ(run.status, 0) << run.out << run.errors;
  return json::parse(run.out);
}

TEST(Doctor, TheActiveEnvironmentShadowsCondaAndTheLoader) {
  const json report = doctor_report(R"sh(
    put nccl-22809 'my [env]/lib/python3.12/site-packages/nvidia/nccl/lib'; put nccl-21803 conda/lib; put nccl-21803 system
    VIRTUAL_ENV="$PWD/my [env]" CONDA_PREFIX=$PWD/conda LD_LIBRARY_PATH=$FAKES/cuda:$PWD/system)sh");
  const json& nccl = report["libraries"]["nccl"];
  EXPECT_EQ(nccl["version"], "2.28.9");
  EXPECT_THAT(nccl["path"], EndsWith("site-packages/nvidia/nccl/lib/libnccl.so.2"));
  EXPECT_THAT(nccl["shadowed"].get<std::vector<std::string>>(), Contains(EndsWith("conda/lib/libnccl.so.2")));
  EXPECT_THAT(nccl["shadowed"].get<std::vector<std::string>>(), Contains(EndsWith("system/libnccl.so.2")));
  EXPECT_EQ(report["drivers"]["cuda"]["gpus"][1]["architecture"], "sm_90");
  EXPECT_EQ(report["self_tests"][1], (json{{"device", "cuda"}, {"ranks", 2}, {"error", nullptr}}));
}

TEST(Doctor, SaysWhyEachPathFailed) {
  const json nccl = doctor_report(R"sh(
    mkdir broken; echo junk > broken/libnccl.so.2; put nccl-21701 old; put nccl-21803 good
    LD_LIBRARY_PATH=$PWD/empty:$PWD/broken:$PWD/old:$PWD/good:$FAKES/cuda)sh")["libraries"]["nccl"];
  EXPECT_EQ(nccl["tried"][0]["error"], "no such file");
  EXPECT_THAT(nccl["tried"][1]["error"], HasSubstr("too short"));
  EXPECT_THAT(nccl["tried"][2]["error"], HasSubstr("NCCL 2.17.1"));
  EXPECT_EQ(nccl["version"], "2.18.3");
  EXPECT_THAT(nccl["missing_symbols"].get<std::vector<std::string>>(), Contains("ncclCommRegister"));
}

TEST(Doctor, FindsRcclInWheelsAndUnderRocmPath) {
  const std::string with_nccl = " ANYCCL_NCCL_LIBRARY=$FAKES/nccl-22809";
  EXPECT_EQ(doctor_report("put rccl-22005 rocm/lib; ROCM_PATH=$PWD/rocm" + with_nccl)["libraries"]["rccl"]["version"],
            "2.20.5");
  const json report =
      doctor_report("put rccl-22803 site/_rocm_sdk_libraries_gfx94X_dcgpu/lib; PYTHONPATH=$PWD/site" + with_nccl);
  EXPECT_EQ(report["libraries"]["rccl"]["version"], "2.28.3");
  EXPECT_EQ(report["drivers"]["hip"]["version"], "6.3");
  EXPECT_EQ(report["self_tests"].size(), 3);
}

TEST(Doctor, ANamedLibraryThatIsMissingIsNull) {
  const json report = doctor_report(R"(FAKE_GPU_COUNT=0 ANYCCL_NCCL_LIBRARY=$'/no/"\xff\n')");
  const json& nccl = report["libraries"]["nccl"];
  EXPECT_EQ(nccl["path"], nullptr);
  EXPECT_EQ(nccl["version"], nullptr);
  ASSERT_EQ(nccl["tried"].size(), 1);
  EXPECT_EQ(nccl["tried"][0]["path"], "/no/\"\uFFFD\n");
  EXPECT_THAT(report["drivers"]["cuda"]["error"], HasSubstr("no device"));
}

// Returns doctor's line about bitcode that was built by the given LLVM, when Triton's own LLVM is a snapshot of 23.
std::string bitcode_line(int llvm, const std::string& change = "") {
  const Outcome run = shell(std::string(kPrelude) + "llvm=" + std::to_string(llvm) + R"sh(
    mkdir -p bitcode env/lib/python3.12/site-packages/triton/_C
    printf 'LLVM version \0x\0LLVM version 23.0.0git\0' > env/lib/python3.12/site-packages/triton/_C/libtriton.so
    echo '{"version": 1, "llvm": '$llvm', "files": {"sm_80": {"name": "a.bc"}}}' > bitcode/bitcode.json
    touch bitcode/a.bc
    export ANYCCL_BITCODE_DIR=bitcode VIRTUAL_ENV=env
    )sh" + change + "\ndoctor --no-self-test > report && grep ^Bitcode report");
  EXPECT_EQ(run.status, 0) << run.errors;
  return run.out;
}

TEST(Doctor, NamesTheRemedyForBitcodeThatIsMissingOrTooNew) {
  EXPECT_EQ(bitcode_line(22), "Bitcode for Triton: LLVM 22, for sm_80, in bitcode\n");
  EXPECT_THAT(bitcode_line(23), HasSubstr("libtriton.so reads only that of LLVM 22 and earlier. Use a newer Triton"));
  EXPECT_THAT(bitcode_line(22, "rm -r env"), HasSubstr("Triton 3.6 reads only that of LLVM 21"));
  EXPECT_THAT(bitcode_line(19, "rm -r bitcode"), HasSubstr("install clang-19 or set LLVM_ROOT"));
  EXPECT_THAT(bitcode_line(19, "rm bitcode/a.bc"), HasSubstr("a.bc is missing; install anyccl again"));
  EXPECT_THAT(bitcode_line(19, "echo [ > bitcode/bitcode.json"), HasSubstr("install anyccl again"));
}

TEST(Doctor, ShowsTheLinksAndRefusedPeerAccess) {
  const std::string node = std::string(kPrelude) + "FAKE_GPU_COUNT=4 FAKE_GPU_LINKS=pairs ";
  EXPECT_THAT(shell(node + "doctor --no-self-test").out, HasSubstr("    2     pcie     pcie        -   nvlink\n"));
  EXPECT_THAT(shell(node + "FAKE_GPU_PEER_ACCESS=refused doctor --no-self-test").out,
              testing::ContainsRegex("\n    0 +- +[a-z]+! +[a-z]+! +[a-z]+!\n"));
}

TEST(Doctor, TestsOurOwnKernelsWhereTheLibraryIsMissing) {
  const Outcome run = shell(std::string(kPrelude) +
                            "FAKE_GPU_CAPABILITY=94 ANYCCL_NCCL_LIBRARY=/none ANYCCL_RCCL_LIBRARY=/none doctor");
  EXPECT_EQ(run.status, 0) << run.out;
  EXPECT_THAT(run.out, HasSubstr("NCCL: not found, so only the direct back end can use these GPUs"));
  EXPECT_THAT(run.out, HasSubstr("2 x cuda: passed"));
  EXPECT_THAT(run.out, HasSubstr("2 x hip: passed"));
}

TEST(Doctor, AFailedSelfTestExitsWithOne) {
  const Outcome run = shell(std::string(kPrelude) + "FAKE_NCCL_CORRUPT=1 ANYCCL_NCCL_LIBRARY=$FAKES/nccl-22809 doctor");
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.out, HasSubstr("cuda:1  Fake NVIDIA GPU (sm_90)"));
  EXPECT_THAT(run.out, HasSubstr("2 x cpu: passed"));
  EXPECT_THAT(run.out, HasSubstr("2 x cuda: FAILED: element 50000 on rank 1 is wrong"));
}

}  // namespace
}  // namespace anyccl::test
