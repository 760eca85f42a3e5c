// What a program does with CUDA or HIP beside anyccl: its own memory, its current GPU, its streams and its captures.
// These tests run on real GPUs too.
#include <algorithm>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "support/driver.hpp"
#include "support/platform.hpp"

namespace anyccl::test {
namespace {

class GpuProgram : public testing::TestWithParam<Platform> {
 protected:
  // On real GPUs, the ranks are as many as it takes to use all the links.
  static int ranks() { return GetParam().is_real_gpu() ? std::clamp(real_gpu_count(), 2, 8) : 2; }

  static void expect_sum(Communicator& comm, std::span<float> data) {
    const std::vector<float> ones(data.size(), 1);
    comm.copy(data, ones);
    comm.all_reduce(data);
    EXPECT_TRUE(download(comm, data) == std::vector(data.size(), static_cast<float>(comm.size())));
  }
};

TEST_P(GpuProgram, TheMonitorLeavesACaptureAfterAWarmUpAlone) {
  GetParam().run(ranks(), [](Communicator& comm) {
    const Stream stream = comm.stream();
    const Buffer<int> data = upload(comm, std::vector(4, 1));
    // The monitor may come between the warm-up and the capture, so one attempt would prove little.
    for (int attempt = 0; attempt < 3; ++attempt) {
      comm.all_reduce(data, ANYCCL_MAX, stream);
      Driver(comm).synchronize(stream);
      const Graph graph = comm.capture(stream, [&] {
        std::this_thread::sleep_for(60ms);
        comm.all_reduce(data, ANYCCL_SUM, stream);
      });
      graph.launch(stream);
      comm.wait(stream);
    }
    EXPECT_THAT(download(comm, data), testing::Each(comm.size() * comm.size() * comm.size()));
  });
}

TEST_P(GpuProgram, AStreamMayBeDestroyedAsSoonAsItIsIdle) {
  GetParam().run(ranks(), [](Communicator& comm) {
    for (int attempt = 0; attempt < 3; ++attempt) {
      {
        const Stream stream = comm.stream();
        comm.barrier(stream);
        Driver(comm).synchronize(stream);
      }
      comm.barrier();
      comm.wait();
    }
  });
}

TEST_P(GpuProgram, RanksMayMixTheirOwnMemoryWithAnyccls) {
  // NCCL uses the switch only for large calls.
  const size_t count = GetParam().is_real_gpu() ? 8 << 20 : 256;
  run_ranks(ranks(), [&](int rank) {
    setenv("FAKE_NCCL_NVLS", "1", 1);
    setenv("ANYCCL_TIMEOUT", "60", 1);
    Communicator comm(GetParam().set_up(rank));
    comm.select_device();
    const Buffer<float> ours = comm.alloc<float>(count);
    expect_sum(comm, rank == 0 ? Driver(comm).allocate<float>(count) : std::span(ours));
  });
}

TEST_P(GpuProgram, ManagedMemoryAndMemoryOfTheSelectedGpuAreTaken) {
  GetParam().run(ranks(), [](Communicator& comm) {
    comm.select_device();
    expect_sum(comm, Driver(comm).allocate<float>(64));
    expect_sum(comm, Driver(comm).allocate_managed<float>(64));
  });
}

TEST_P(GpuProgram, AnotherGpusMemoryIsRefusedUnlessItIsManagedOrInAHeap) {
  if (GetParam().is_real_gpu() && real_gpu_count() < 2) GTEST_SKIP() << "it needs two GPUs";
  in_child([] {
    const Options options = GetParam().set_up(0, 2);
    const std::string prefix = std::string(Communicator(options).device()).starts_with("hip") ? "hip:" : "cuda:";
    const std::string id = unique_id();
    const auto rank_body = [&](int rank) {
      Options own = options;
      own.rank = rank;
      own.size = 2;
      own.id = id.c_str();
      Communicator comm(own);
      const std::string elsewhere = prefix + std::to_string(1 - rank);
      own = options;
      own.device = elsewhere.c_str();
      Communicator(own).select_device();
      const Driver driver(comm);
      const std::span<float> misplaced = driver.allocate<float>(64);
      const std::span<float> managed = driver.allocate_managed<float>(64);
      SymmetricHeap heap(comm, 256);
      const std::span<float> peers(heap.peer_pointer(heap.alloc<float>(64).data(), 1 - rank), 64);
      EXPECT_THAT(error_of([&] { comm.all_reduce(misplaced); }),
                  fails_with(ANYCCL_INVALID_ARGUMENT, {"`in` is on " + elsewhere, comm.device(), "select_device"}));
      expect_sum(comm, managed);
      expect_sum(comm, peers);
      const SymmetricHeap line_up(comm, 0);
    };
    const std::jthread second(rank_body, 1);
    rank_body(0);
  });
}

std::vector<Platform> gpu_program_platforms() {
  std::vector<Platform> platforms = unless_overridden({platform_named("nccl"), platform_named("rccl")});
  Platform direct = platforms.back();
  direct.name += "_direct";
  direct.backend = "direct";
  direct.tuning = direct.is_real_gpu() ? "" : "box=8192,staging=8192";
  platforms.push_back(direct);
  return platforms;
}

INSTANTIATE_TEST_SUITE_P(, GpuProgram, testing::ValuesIn(gpu_program_platforms()), testing::PrintToStringParamName());

// Programs rely on this, and launch their kernels without ever selecting a GPU.
TEST(CurrentGpu, ACudaThreadThatHadNoneKeepsTheCommunicators) {
  platform_named("nccl").run(2, [](Communicator& comm) {
    const std::span<int> data = Driver(comm).allocate<int>(1);
    comm.all_reduce(data);
    comm.wait();
  });
}

}  // namespace
}  // namespace anyccl::test
