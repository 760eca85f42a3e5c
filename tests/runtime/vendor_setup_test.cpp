// The calls that set something up in a fake NCCL or RCCL, or take it down: which of them wait, and what ends the waits.
#include <atomic>
#include <csignal>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "base/files.hpp"
#include "support/fakes/gpu.hpp"
#include "support/platform.hpp"
#include "support/shell.hpp"

namespace anyccl::test {
namespace {

const fake::GpuHooks& fake_cuda() {
  return *symbol_in<const fake::GpuHooks*()>(fake_path("cuda"), "fake_cuda_hooks")();
}

int calls_of(const Platform& platform, const char* function) {
  return symbol_in<int(const char*)>(fake_path(platform.fake), "fake_times_called")(function);
}

TEST(VendorMemory, OneRankAloneMayAllocateAndRegisterWhereRcclWouldWaitForAll) {
  for (const char* name : {"rccl_2_20", "rccl"}) {
    const Platform platform = platform_named(name);
    run_ranks(2, [&](int rank) {
      if (platform.name == "rccl") setenv("RCCL_MSCCLPP_ENABLE", "1", 1);
      Communicator comm(platform.set_up(rank));
      if (rank == 0) check(anyccl_register(comm.get(), comm.alloc<int>(100).data(), 400));
      EXPECT_EQ(calls_of(platform, "ncclCommRegister"), 0);
      comm.barrier();
      comm.wait();
    });
  }
}

TEST(VendorMemory, ARefusedRegistrationIsReported) {
  platform_named("nccl").run(1, [](Communicator& comm) {
    const Buffer<int> data = comm.alloc<int>(100);
    setenv("FAKE_NCCL_FAIL", "ncclCommRegister:2", 1);
    EXPECT_THAT(error_of(anyccl_register(comm.get(), data.data(), 400)),
                fails_with(ANYCCL_SYSTEM_ERROR, {"registering a buffer failed in NCCL"}));
    EXPECT_EQ(anyccl_comm_status(comm.get()), ANYCCL_OK);
  });
}

TEST(VendorMemory, FreeingAndDeregisteringWaitForQueuedCalls) {
  // On one GPU, the ranks share a context.
  for (const char* device : {"cuda", "cuda:0"}) {
    Platform platform = platform_named("nccl");
    platform.device = device;
    platform.threads = true;
    platform.run(2, [](Communicator& comm) {
      const Stream stream = comm.stream();
      for (const bool frees : {false, true}) {
        Buffer<int> data = comm.alloc<int>(100);
        check(anyccl_register(comm.get(), data.data(), 400));
        const auto begun = std::make_shared<std::atomic<bool>>(false);
        fake_cuda().enqueue_on(0, stream, [begun] {
          std::this_thread::sleep_for(50ms);
          begun->store(true);
        });
        comm.all_reduce(data, ANYCCL_SUM, stream);
        if (frees) {
          data = {};
        } else {
          check(anyccl_deregister(comm.get(), data.data()));
        }
        EXPECT_TRUE(begun->load()) << frees;
        comm.wait(stream);
      }
    });
  }
}

SymmetricHeap window_heap(Communicator& comm) {
  anyccl_heap_options options = ANYCCL_HEAP_OPTIONS_INIT;
  options.provider = "nccl";
  return {comm, 256, options};
}

const Platform kWithWindows{.name = "windows", .device = "cuda", .fake = "nccl-23203"};

TEST(VendorMulticast, AllRanksHaveItOrNone) {
  for (const int ranks_with_it : {2, 1}) {
    kWithWindows.run(2, [&](Communicator& comm) {
      if (comm.rank() < ranks_with_it) setenv("FAKE_NCCL_NVLS", "1", 1);
      EXPECT_EQ(window_heap(comm).facts().has_multicast, ranks_with_it == 2 ? 1 : 0);
    });
  }
}

TEST(VendorMulticast, TheFirstRanksErrorReachesThoseThatWaitForItsHandle) {
  kWithWindows.run(2, [](Communicator& comm) {
    setenv("FAKE_NCCL_NVLS", "1", 1);
    setenv("FAKE_NCCL_FAIL", "ncclGetLsaMultimemDevicePointer:2", 1);
    comm.set_timeout(20);
    EXPECT_THAT(error_of([&] { window_heap(comm); }),
                fails_with(ANYCCL_SYSTEM_ERROR, {"rank 0: mapping a window for multicast", "told to fail"}));
  });
}

// Rank 0 is stuck in the library for good, and `disturb` runs on a thread of rank 1 once that is so too.
void expect_split_ends(const std::function<void(Communicator&)>& disturb, anyccl_status status,
                       const std::string& phrase, const std::vector<int>& victims = {}) {
  const Platform platform = platform_named("rccl");
  run_ranks(
      2,
      [&](int rank) {
        setenv("FAKE_NCCL_HANG", "ncclCommSplit", 1);
        {
          Communicator comm(platform.set_up(rank));
          const std::jthread disturber([&] {
            if (rank == 1 && eventually([&] { return calls_of(platform, "ncclCommSplit") != 0; })) disturb(comm);
          });
          EXPECT_THAT(error_of([&] { comm.split(0); }), fails_with(status, {phrase}));
        }
        EXPECT_TRUE(eventually([] { return shared_memory_descriptors().empty(); }))
            << "the thread that is stuck in the library holds the communicator's memory";
      },
      victims);
}

TEST(VendorSplit, EndsWhenARankAborts) {
  expect_split_ends([](Communicator& comm) { comm.abort(); }, ANYCCL_ABORTED, "rank 1 called anyccl_comm_abort");
}

TEST(VendorSplit, EndsWhenARankIsKilled) {
  expect_split_ends([](Communicator& /*comm*/) { raise(SIGKILL); }, ANYCCL_PEER_LOST, "lost rank 1", {1});
}

TEST(VendorSplit, EndsWhenTheLibraryFailsOnOneRank) {
  platform_named("nccl").run(2, [](Communicator& comm) {
    comm.rank() == 1 ? setenv("FAKE_NCCL_FAIL", "ncclCommSplit:2", 1) : setenv("FAKE_NCCL_HANG", "ncclCommSplit", 1);
    EXPECT_THAT(error_of([&] { comm.split(0); }), fails_with(ANYCCL_SYSTEM_ERROR, {"rank 1: split failed in NCCL"}));
  });
}

TEST(VendorCreation, OneRanksOwnFailureReachesAllAndItsHandleIsAborted) {
  const Platform platform = platform_named("nccl");
  run_ranks(2, [&](int rank) {
    if (rank == 1) setenv("FAKE_GPU_FULL", "1", 1);
    EXPECT_THAT(error_of([&] { Communicator comm(platform.set_up(rank)); }),
                fails_with(ANYCCL_OUT_OF_MEMORY, {"rank 1: the CUDA driver could not allocate"}));
    EXPECT_TRUE(eventually([&] { return calls_of(platform, "ncclCommAbort") == 1; }));
  });
}

size_t anyccl_threads() {
  size_t count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task"))
    count += base::read_file(task.path() / "comm").value_or("").starts_with("anyccl-") ? 1U : 0U;
  return count;
}

// The memory of an aborted communicator is freed when the next one is created, so one may be left.
TEST(VendorCreation, AbortsLeaveNoThreadsHandlesOrGpuMemoryBehind) {
  in_child([] {
    const Platform platform = platform_named("hybrid");
    const Options options = platform.set_up(0);
    constexpr int kRounds = 5;
    std::vector<size_t> blocks;
    for (int round = 0; round < kRounds; ++round) {
      {
        LocalRanks comms(2, options);
        comms.begin()->barrier();
        comms.begin()->abort();
      }
      ASSERT_TRUE(eventually([] { return anyccl_threads() == 0; }));
      blocks.push_back(fake_cuda().live_blocks());
    }
    EXPECT_THAT(blocks, testing::Each(blocks[0]));
    EXPECT_EQ(calls_of(platform, "ncclCommAbort"), 2 * kRounds);
  });
}

TEST(RocmAdvice, NamesTheVariablesThatMayBeTheCause) {
  run_ranks(2, [](int rank) {
    Options options = platform_named("direct_threads").set_up(rank);
    setenv("HSA_ENABLE_IPC_MODE_LEGACY", "1", 1);
    setenv("FAKE_GPU_EXPORT_ERROR", "1", 1);
    EXPECT_THAT(error_of([&] { Communicator comm(options); }),
                fails_with(ANYCCL_SYSTEM_ERROR, {"HSA_ENABLE_IPC_MODE_LEGACY is 1"}));
  });
  in_child([] {
    unsetenv("HSA_NO_SCRATCH_RECLAIM");
    setenv("FAKE_NCCL_FAIL", "ncclCommInitRank:2", 1);
    EXPECT_THAT(error_of([] { Communicator comm(platform_named("rccl").set_up(0)); }),
                fails_with(ANYCCL_SYSTEM_ERROR, {"HSA_NO_SCRATCH_RECLAIM=1"}));
  });
}

TEST(RocmAdvice, HipIsFoundInPytorchsWheelAndWithoutRccl) {
  const TemporaryFolder folder;
  std::filesystem::create_directories(folder / "torch/lib");
  std::filesystem::create_symlink(fake_path("hip"), folder / "torch/lib/libamdhip64.so");
  in_child([&] {
    setenv("PYTHONPATH", folder.path().c_str(), 1);
    setenv("ANYCCL_RCCL_LIBRARY", "/nowhere", 1);
    EXPECT_THAT(anyccl_machine_report(),
                testing::AllOf(testing::HasSubstr("torch/lib/libamdhip64.so"), testing::HasSubstr("Fake AMD GPU")));
  });
}

TEST(RocmAdvice, AHipThatDoesNotLoadIsNotCalledMissing) {
  const TemporaryFolder folder;
  std::filesystem::create_directories(folder / "lib");
  base::replace_file(folder / "lib/libamdhip64.so.6", "no library");
  in_child([&] {
    setenv("ROCM_PATH", folder.path().c_str(), 1);
    Options options;
    options.device = "hip";
    options.backend = "direct";
    const Error error = error_of([&] { Communicator comm(options); });
    if (dlopen("libamdhip64.so.6", RTLD_NOW | RTLD_NOLOAD) || dlopen("libamdhip64.so.7", RTLD_NOW | RTLD_NOLOAD))
      GTEST_SKIP() << "this machine has a real HIP";
    EXPECT_THAT(error, fails_with(ANYCCL_UNAVAILABLE, {"does not load", folder / "lib/libamdhip64.so.6: "}));
  });
}

}  // namespace
}  // namespace anyccl::test
