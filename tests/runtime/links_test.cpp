// What anyccl learns of the links between fake GPUs, and what it does when they do not work.
#include <string>
#include <vector>

#include "support/platform.hpp"

namespace anyccl::test {
namespace {

std::string report_with(const char* fake, const char* variable, const char* value) {
  use_fake(fake);
  setenv("FAKE_GPU_COUNT", "3", 1);
  setenv(variable, value, 1);
  std::string report = anyccl_machine_report();
  std::erase(report, ' ');
  return report;
}

TEST(Links, TheReportHasTheirTypesAndPeerAccess) {
  const auto expect = [](const char* fake, const char* variable, const char* value, const std::string& topology,
                         const std::string& link) {
    in_child([&] {
      const std::string report = report_with(fake, variable, value);
      EXPECT_THAT(report, testing::HasSubstr(R"("topology":")" + topology + '"'));
      EXPECT_THAT(report, testing::HasSubstr(R"("links":[[{"type":"same","hops":null,"peer_access":true},)" + link));
    });
  };
  const std::string nvlink = R"({"type":"nvlink","hops":null,"peer_access":true})";
  const std::string xgmi = R"({"type":"xgmi","hops":1,"peer_access":true})";
  expect("nccl-22809", "FAKE_GPU_LINKS", "full", "nvlink", nvlink + "," + nvlink);
  expect("nccl-22809", "FAKE_GPU_LINKS", "pairs", "mixed", nvlink + R"(,{"type":"pcie")");
  expect("nccl-22809", "FAKE_GPU_PEER_ACCESS", "refused", "none", R"({"type":"none","hops":null,"peer_access":false})");
  expect("nccl-22809", "FAKE_NVML_ERROR", "9", "unknown", R"({"type":"unknown","hops":null,"peer_access":true})");
  expect("rccl-22803", "FAKE_GPU_LINKS", "full", "xgmi", xgmi + "," + xgmi);
  expect("rccl-22803", "FAKE_GPU_LINKS", "pcie", "pcie", R"({"type":"pcie","hops":2,"peer_access":true})");
}

TEST(Links, ABrokenOneIsNamedAtCreation) {
  run_ranks(2, [](int rank) {
    setenv("FAKE_GPU_PEER_ACCESS", "broken", 1);
    EXPECT_THAT(error_of([&] { Communicator comm(platform_named("direct").set_up(rank)); }),
                fails_with(ANYCCL_UNAVAILABLE, {"claims peer access", "cuda:0 does not see the stores of", "IOMMU"}));
  });
}

TEST(Links, ABrokenOneLeavesTheVendorsLibraryToThoseWhoDidNotAskForOurKernels) {
  run_ranks(2, [](int rank) {
    setenv("FAKE_GPU_PEER_ACCESS", "broken", 1);
    Options options = platform_named("hybrid").set_up(rank);
    options.backend = "auto";
    Communicator comm(options);
    EXPECT_STREQ(comm.backend(), "ordered");  // The platform asks for fixed bits.
    const Buffer<int> data = upload(comm, std::vector{1});
    comm.all_reduce(data);
    EXPECT_THAT(download(comm, data), testing::ElementsAre(2));
  });
}

TEST(Links, TheFakeCanCorruptAResult) {
  run_ranks(2, [](int rank) {
    setenv("FAKE_GPU_CORRUPT", "1", 1);
    Communicator comm(platform_named("direct").set_up(rank));
    const Buffer<int> data = upload(comm, std::vector{1, 1});
    comm.all_reduce(data);
    EXPECT_THAT(download(comm, data), testing::ElementsAre(2 + rank, 2));
  });
}

}  // namespace
}  // namespace anyccl::test
