// What the shm back end promises beyond the API: limits, and the use of memory, processors and the kernel.
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cfenv>
#include <filesystem>
#include <thread>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "base/files.hpp"
#include "runtime/conformance/checker.hpp"

namespace anyccl::test {
namespace {

using testing::Each;

size_t shared_bytes_in_use() {
  size_t bytes = 0;
  for (const int fd : shared_memory_descriptors()) {
    struct stat file = {};
    if (fstat(fd, &file) == 0) bytes += static_cast<size_t>(file.st_blocks) * 512;
  }
  return bytes;
}

TEST(Shm, UsesAtMostEightMebibytesARankAndFreesThem) {
  for (const int size : {2, 5}) {
    run_ranks(size, [&](int) {
      setenv("ANYCCL_SHM_TUNING", "piece=never,direct_from=never", 1);
      {
        Communicator comm;
        const std::vector<float> in(static_cast<size_t>(size) << 20, 1);
        std::vector<float> out(in.size());
        comm.all_reduce(in, out);
        comm.all_to_all(in, out);
        comm.all_gather(std::span(in).first(1 << 20), out);
        for (int peer = 0; peer < size; ++peer) {
          group([&] {
            comm.send(in, (comm.rank() + peer) % size);
            comm.recv(out, (comm.rank() + size - peer) % size);
          });
        }
        comm.barrier();
        EXPECT_GT(shared_bytes_in_use(), size_t{1} << 20);
        EXPECT_LE(shared_bytes_in_use(), static_cast<size_t>(size) * (8 << 20));
      }
      EXPECT_EQ(shared_bytes_in_use(), 0);
    });
  }
}

TEST(Shm, FreedBuffersAndDestroyedSplitsGiveTheirMemoryBack) {
  run_ranks(2, [](int) {
    Communicator comm;
    for (int i = 0; i < 30; ++i) {
      const auto buffer = upload(comm, std::vector(1 << 20, 1));
      comm.split(0).value().all_reduce(buffer);
      EXPECT_EQ(buffer[12345], 2);
    }
    comm.barrier();
    EXPECT_LT(shared_bytes_in_use(), size_t{2} << 20);
  });
}

TEST(Shm, SurvivorsFreeTheMemoryOfTheCommunicatorThatLostARank) {
  run_ranks(2,
            [](int rank) {
              Communicator comm;
              std::vector<float> data(1 << 20);
              comm.all_reduce(data);
              if (rank == 1) _exit(0);
              EXPECT_GT(shared_bytes_in_use(), 256 << 10);
              comm = comm.shrink();
              EXPECT_LT(shared_bytes_in_use(), 128 << 10);
            },
            {1});
}

TEST(Shm, PeersReadAllocatedBuffersWithNoCopyAndNoKernelHelp) {
  run_ranks(2, [](int rank) {
    forbid_system_call(SYS_process_vm_readv);
    Communicator comm;
    const auto in = upload(comm, std::vector(1 << 20, rank + 1));
    std::vector<int> out(in.size());
    comm.barrier();
    const size_t before = shared_bytes_in_use();
    comm.barrier();
    comm.all_reduce(in, out);
    EXPECT_THAT(out, Each(3));
    comm.broadcast(in, out, 1);
    EXPECT_THAT(out, Each(2));
    EXPECT_LT(shared_bytes_in_use() - before, 32 << 10) << "no box may have been touched";
    comm.barrier();
  });
}

TEST(Shm, ASendIsCopiedOnceWhereTheKernelAllowsAndStagedWhereItRefuses) {
  for (const bool refused : {false, true}) {
    run_ranks(2, [&](int rank) {
      Communicator comm;
      ASSERT_TRUE(!refused || forbid_system_call(SYS_process_vm_readv));
      std::vector<int> message(1 << 20, rank);
      rank == 1 ? comm.send(message, 0) : comm.recv(message, 1);
      EXPECT_THAT(message, Each(1));
      const bool yama_refuses = base::read_file("/proc/sys/kernel/yama/ptrace_scope").value_or("0\n") != "0\n";
      if (refused || !yama_refuses) {
        EXPECT_EQ(shared_bytes_in_use() > 400 << 10, refused);
      }
      comm.barrier();
    });
  }
}

TEST(Shm, ResultsIgnoreTheCallersFloatingPointMode) {
  run_ranks(3, [](int rank) {
    Communicator comm;
    std::vector<float> tiny(100, std::bit_cast<float>(3U));
    std::vector<float> inexact(100, rank == 0 ? 1.0F : 0x1p-30F);
    std::fesetround(FE_UPWARD);
#if defined(__x86_64__)
    _mm_setcsr(_mm_getcsr() | 0x8040);
#elif defined(__aarch64__)
    __builtin_aarch64_set_fpcr(__builtin_aarch64_get_fpcr() | 1U << 24);
#endif
    comm.all_reduce(tiny);
    comm.all_reduce(inexact);
    const volatile float subnormal = std::bit_cast<float>(3U);
    EXPECT_EQ(std::bit_cast<uint32_t>(subnormal * 2), 0) << "the caller's mode must be back";
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
    for (const float sum : tiny) EXPECT_EQ(std::bit_cast<uint32_t>(sum), 9);
    EXPECT_THAT(inexact, Each(1.0F));
  });
}

TEST(Shm, AWaitingRankSleeps) {
  run_ranks(2, [](int rank) {
    Communicator comm;
    if (rank == 0) std::this_thread::sleep_for(1s);
    const std::clock_t before = std::clock();
    comm.barrier();
    EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 5);
  });
}

TEST(Shm, AFileSizeLimitIsNamed) {
  in_child([] {
    const rlimit limit = {1 << 20, 1 << 20};
    setrlimit(RLIMIT_FSIZE, &limit);
    EXPECT_THAT(error_of([] { Communicator comm; }), fails_with(ANYCCL_OUT_OF_MEMORY, {"ulimit -f"}));
  });
}

TEST(Shm, ASecondThreadIsTurnedAway) {
  LocalRanks ranks(2);
  std::atomic<int> turned_away = 0;
  const auto try_barrier = [&] {
    turned_away += anyccl_barrier(ranks[0].get(), nullptr) == ANYCCL_INVALID_ARGUMENT ? 1 : 0;
  };
  const std::jthread first(try_barrier);
  const std::jthread second(try_barrier);
  EXPECT_TRUE(eventually([&] { return turned_away == 1; }));
  ranks[1].barrier();
}

TEST(ShmLarge, TwoHundredAndFiftySixRanks) {
  const Platform platform = platform_named("shm");
  platform.run(256, [&](Communicator& comm) {
    Checker checker(platform, comm);
    checker.run({ANYCCL_ALL_REDUCE, ANYCCL_I8, ANYCCL_AVG, 70});
    checker.run({ANYCCL_REDUCE, ANYCCL_F64, ANYCCL_SUM, 3000, 255});
    checker.run({ANYCCL_SEND, ANYCCL_I32, ANYCCL_SUM, 6000, 100});
    std::vector<int> in(256 * 300, comm.rank());
    std::vector<int> out(in.size());
    comm.all_to_all(in, out);
    for (size_t i = 0; i < out.size(); i += 299) ASSERT_EQ(out[i], i / 300);
  });
  EXPECT_THAT(error_of([] { LocalRanks ranks(257); }), fails_with(ANYCCL_UNSUPPORTED, {"the limit is 256"}));
}

TEST(ShmLarge, CountsAboveTwoToTheThirtyFirst) {
  run_ranks(2, [](int rank) {
    constexpr size_t kCount = (size_t{1} << 31) + 4099;
    Communicator comm;
    // Untouched pages read as zeros and cost nothing.
    auto* const data =
        static_cast<uint8_t*>(mmap(nullptr, kCount, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    madvise(data, kCount, MADV_HUGEPAGE);
    const std::span buffer(data, kCount);
    const std::array<size_t, 4> marks = {0, INT32_MAX, size_t{1} << 31, kCount - 1};
    const auto mark = [&](int value) {
      for (const size_t at : marks) buffer[at] = static_cast<uint8_t>(value);
    };
    const auto expect_marks = [&](int value) {
      for (const size_t at : marks) EXPECT_EQ(buffer[at], value) << at;
    };
    mark(rank + 1);
    comm.all_reduce(buffer);
    expect_marks(3);
    EXPECT_EQ(buffer[kCount - 2], 0);
    mark(rank + 10);
    comm.broadcast(buffer, 1);
    expect_marks(11);
    mark(rank + 20);
    rank == 0 ? comm.send(buffer, 1) : comm.recv(buffer, 0);
    expect_marks(20);
  });
}

}  // namespace
}  // namespace anyccl::test
