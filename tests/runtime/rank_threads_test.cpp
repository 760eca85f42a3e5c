// Which threads a rank uses for a large call, and what becomes of them. The conformance suite checks the results.
#include <sched.h>

#include <filesystem>
#include <map>
#include <numeric>
#include <thread>

#include "anyccl/requests.h"
#include "base/files.hpp"
#include "runtime/threads/cpu_limits.hpp"
#include "support/cpus.hpp"
#include "support/platform.hpp"
#include "support/ranks.hpp"
#include "support/shell.hpp"

namespace anyccl::test {
namespace {

constexpr size_t kLargeCount = 100'003;

// Counts the workers whose status in /proc has this text.
size_t count_workers(const std::string& with = "") {
  const std::vector<std::string> paths = base::find_paths("/proc/self/task", "*/status");
  return static_cast<size_t>(std::ranges::count_if(paths, [&](const std::string& path) {
    const std::string status = base::read_file(path).value_or("");
    return status.starts_with("Name:\tanyccl-worker\n") && status.find(with) != std::string::npos;
  }));
}

void expect_large_sum(Communicator& comm) {
  std::vector<int> data(kLargeCount, comm.rank() + 1);
  comm.all_reduce(data);
  EXPECT_EQ(std::ranges::count(data, comm.size() * (comm.size() + 1) / 2), kLargeCount);
}

class RankThreads : public testing::Test {
  void SetUp() override {
    if (runtime::cpu_quota().value_or(16) < 16) GTEST_SKIP() << "this control group's CPU quota limits the threads";
  }
};

TEST_F(RankThreads, OurPoolStartsWithTheFirstLargeCallStaysWithinTheRanksShareAndEnds) {
  run_ranks(2, [](int) {
    pretend_to_have_cpus(0, 6);
    setenv("ANYCCL_THREADS", "8", 1);
    {
      Communicator comm;
      expect_working(comm, 2);
      EXPECT_EQ(count_workers(), 0);
      expect_large_sum(comm);
      EXPECT_TRUE(eventually([] { return count_workers() == 2; }));
      const std::clock_t before = std::clock();
      std::this_thread::sleep_for(300ms);
      EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 10) << "idle workers must sleep";
      expect_large_sum(comm);
      EXPECT_EQ(count_workers(), 2);
    }
    EXPECT_TRUE(eventually([] { return count_workers() == 0; }));
  });
}

TEST_F(RankThreads, OurPoolFollowsARankThatPinsItselfLater) {
  in_child([] {
    pretend_to_have_cpus(0, 6);
    Options options;
    options.threads = 3;
    Communicator comm(options);
    expect_large_sum(comm);

    const int cpu = sched_getcpu();
    cpu_set_t only{};
    CPU_SET(static_cast<size_t>(cpu), &only);
    ASSERT_EQ(sched_setaffinity(0, sizeof only, &only), 0);
    pretend_to_have_cpus(0, 3);
    EXPECT_TRUE(eventually([&] {
      expect_large_sum(comm);
      return count_workers("Cpus_allowed_list:\t" + std::to_string(cpu) + "\n") == 2 && count_workers() == 2;
    }));
  });
}

TEST_F(RankThreads, ALargeReceiveIsSpread) {
  run_ranks(2, [](int rank) {
    pretend_to_have_cpus(0, 8);
    FakePool pool{.threads = 3};
    Options options;
    pool.lend_to(options);
    Communicator comm(options);
    std::vector<int> sent(12 * kLargeCount);
    std::iota(sent.begin(), sent.end(), 0);
    Buffer<int> shared = comm.alloc<int>(sent.size());
    std::ranges::copy(sent, shared.data());
    for (const std::span<int> source : {std::span(sent), std::span(shared.data(), sent.size())}) {
      if (rank == 0) {
        comm.send(source, 1);
        continue;
      }
      std::vector<int> received(sent.size());
      pool.loops = 0;
      comm.recv(received, 0);
      EXPECT_TRUE(received == sent);
      EXPECT_GT(pool.loops, 0);
    }
    comm.barrier();
  });
}

TEST_F(RankThreads, APoolIsBorrowedOnlyIfEachOfItsThreadsHasACore) {
  run_ranks(2, [](int rank) {
    pretend_to_have_cpus(0, 8);
    FakePool pool{.threads = 4};
    Options options;
    pool.lend_to(options);
    Communicator comm(options);
    const auto borrows = [&](Communicator& which) {
      expect_large_sum(which);  // This one may only ask the threads where they run.
      const int before = pool.loops;
      expect_large_sum(which);
      return pool.loops > before;
    };
    expect_working(comm, 2);
    EXPECT_EQ(pool.loops, 0);
    EXPECT_TRUE(borrows(comm));
    Communicator child = comm.split(0).value();
    EXPECT_TRUE(borrows(child));
    pool.threads = 5;
    EXPECT_FALSE(borrows(comm));

    // The ranks now pin their threads, to cores that they do not share.
    pretend_to_have_cpus(rank * 6, 6);
    pretend_to_be_pinned_to(rank * 6);
    pool.threads = 6;
    pool.pins_its_threads = true;
    borrows(comm);
    std::this_thread::sleep_for(600ms);
    EXPECT_TRUE(borrows(comm));
    EXPECT_EQ(count_workers(), 0);
  });
}

TEST_F(RankThreads, ACallInTheBackgroundLeavesThePoolToTheProgram) {
  run_ranks(2, [](int) {
    pretend_to_have_cpus(0, 8);
    FakePool pool{.threads = 2};
    Options options;
    pool.lend_to(options);
    const Communicator comm(options);
    std::vector<float> data(kLargeCount, 1);
    anyccl_call call = ANYCCL_CALL_INIT;
    call.collective = ANYCCL_ALL_REDUCE;
    call.dtype = ANYCCL_F32;
    call.in = call.out = data.data();
    call.count = data.size();
    anyccl_request* request = nullptr;
    check(anyccl_post(comm.get(), &call, &request));
    int done = 0;
    EXPECT_TRUE(eventually([&] { return anyccl_request_test(request, &done) == ANYCCL_OK && done != 0; }));
    anyccl_request_destroy(request);
    EXPECT_EQ(data.back(), 2);
    EXPECT_EQ(pool.loops, 0);
  });
}

TEST_F(RankThreads, ALostRankIsNamedAndAForkedChildCanLeave) {
  run_ranks(2,
            [](int rank) {
              pretend_to_have_cpus(0, 8);
              Options options;
              options.threads = 3;
              std::optional<Communicator> comm(options);
              expect_large_sum(*comm);
              if (rank == 1) _exit(1);
              // A thread that is starting may hold a lock of ASan's allocator, which would stay locked in the child.
              ASSERT_TRUE(eventually([] { return count_workers("State:\tS") == 2; }));
              in_child([&] { comm.reset(); });
              EXPECT_THAT(error_of([&] { expect_large_sum(*comm); }), fails_with(ANYCCL_PEER_LOST, {"rank 1"}));
            },
            {1});
}

TEST(ThreadOptions, WrongOnesAreNamed) {
  in_child([] {
    Options half;
    half.parallel_threads = [](void*) { return 2; };
    EXPECT_THAT(error_of([&] { Communicator comm(half); }), fails_with(ANYCCL_INVALID_ARGUMENT, {"`parallel_for`"}));
    for (const char* text : {"0", "-1", "many", "1025"}) {
      setenv("ANYCCL_THREADS", text, 1);
      EXPECT_THAT(error_of([] { Communicator comm; }), fails_with(ANYCCL_INVALID_ARGUMENT, {"ANYCCL_THREADS", text}));
    }
  });
}

std::optional<double> quota_with(const std::map<std::string, std::string>& files) {
  const TemporaryFolder root;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories(std::filesystem::path(root / name).parent_path());
    base::replace_file(root / name, text);
  }
  return runtime::cpu_quota(root.path());
}

TEST(CpuQuota, IsTheTightestOfAGroupAndThoseAboveIt) {
  const std::string own = "proc/self/cgroup";
  EXPECT_EQ(quota_with({}), std::nullopt);
  EXPECT_EQ(quota_with({{own, "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}), std::nullopt);
  EXPECT_EQ(quota_with({{own, "0::/a/b:c\n"},
                        {"sys/fs/cgroup/a/cpu.max", "250000 100000\n"},
                        {"sys/fs/cgroup/a/b:c/cpu.max", "800000 100000\n"}}),
            2.5);
  // This is version 1 in a container, which has its own group mounted at the top.
  EXPECT_EQ(quota_with({{own, "3:cpuset:/other\n2:cpu,cpuacct:/docker/1\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "150000\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "50000\n"}}),
            3);
}

}  // namespace
}  // namespace anyccl::test
