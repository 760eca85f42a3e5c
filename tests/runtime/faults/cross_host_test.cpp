// Faults between the hosts of a GPU communicator, with real processes. cross_host_scale_test.cpp has those that take
// long.
#include <filesystem>
#include <thread>

#include "anyccl/arrivals.h"
#include "anyccl/channel.h"
#include "base/files.hpp"
#include "support/platform.hpp"
#include "support/shell.hpp"

namespace anyccl::test {
namespace {

// Ranks 0 and 1 are on the host "near", and the others on "far".
class AcrossHosts : public testing::Test {
 protected:
  void run(const std::function<void(Communicator&)>& body, const std::vector<int>& victims = {}, int size = 4) {
    const Shared<std::atomic<size_t>> done;
    run_ranks(
        size,
        [&](int rank) {
          setenv("ANYCCL_HOST_ID", rank < 2 ? "near" : "far", 1);
          Options options = platform_.set_up(rank);
          options.rendezvous_dir = folder_.path().c_str();
          options.timeout = 60;
          Communicator comm(options);
          synchronise(comm);
          body(comm);
          // A rank that left now could be named in place of the real cause.
          ++*done;
          eventually([&] { return *done + victims.size() >= static_cast<size_t>(size); });
        },
        victims);
  }

  static void synchronise(Communicator& comm) {
    comm.barrier();
    comm.wait();
  }
  static Error error_of_barrier(Communicator& comm) {
    return error_of([&] { synchronise(comm); });
  }
  static Error error_when_it_comes(const Communicator& comm) {
    eventually([&] { return anyccl_comm_known_fault(comm.get()) != ANYCCL_OK; });
    return error_of(anyccl_comm_known_fault(comm.get()));
  }
  // The first rank of a host need not be the one that reports.
  void await_reports() const {
    eventually([&] { return base::find_paths(folder_.path(), "anyccl-watch-*-host-?").size() == 2; });
  }

  const Platform platform_ = unless_overridden({platform_named("nccl")})[0];
  TemporaryFolder folder_;
};

TEST_F(AcrossHosts, AMismatchThatTheLibraryFinishesIsNamedThousandsOfCallsLater) {
  run([&](Communicator& comm) {
    const auto buffer = comm.alloc<float>(8);
    await_reports();
    const Error early = error_of([&] {
      comm.all_reduce(buffer, comm.rank() < 2 ? ANYCCL_SUM : ANYCCL_MAX);
      for (int call = 0; call < 3000; ++call) synchronise(comm);
    });
    EXPECT_THAT(early.status() != ANYCCL_OK ? early : error_when_it_comes(comm),
                fails_with(ANYCCL_MISMATCH, {"called all_reduce(count=8, dtype=float32, op=sum) but rank",
                                             "called all_reduce(count=8, dtype=float32, op=max)"}));
  });
}

TEST_F(AcrossHosts, AMismatchThatHangsIsNamedInACommunicatorFromASplit) {
  run([&](Communicator& parent) {
    Communicator comm = parent.split(parent.rank() % 2).value();
    const auto buffer = comm.alloc<float>(comm.rank() == 0 ? 8 : 1 << 20);
    const Error error = error_of([&] {
      comm.all_reduce(buffer);
      comm.wait();
    });
    EXPECT_THAT(
        error.status() != ANYCCL_OK ? error : error_when_it_comes(comm),
        fails_with(ANYCCL_MISMATCH, {"rank 0 called all_reduce(count=8,", "rank 1 called all_reduce(count=1048576,"}));
  });
}

TEST_F(AcrossHosts, ADeadRankIsNamedEverywhereEvenIfItsNeighbourIsInNoCall) {
  for (const int victim : {0, 1, 2, 3}) {
    run(
        [&](Communicator& comm) {
          std::this_thread::sleep_for(200ms);
          if (comm.rank() == victim) raise(SIGKILL);
          const Error error = comm.rank() == (victim ^ 1) ? error_when_it_comes(comm) : error_of_barrier(comm);
          EXPECT_THAT(error, fails_with(ANYCCL_PEER_LOST, {victim < 2 ? " on near) exited or was killed"
                                                                      : " on far) exited or was killed",
                                                           "last called #1 barrier"}));
          EXPECT_EQ(error.ranks(), std::vector{victim});
        },
        {victim});
  }
}

TEST_F(AcrossHosts, AHostThatFallsSilentIsNamedAfterTheTimeThatIsSet) {
  in_child([&] {
    setenv("ANYCCL_SILENCE_TIMEOUT", "4", 1);
    run(
        [&](Communicator& comm) {
          await_reports();
          if (comm.rank() == 2) raise(SIGSTOP);
          EXPECT_THAT(error_of_barrier(comm), fails_with(ANYCCL_PEER_LOST, {"lost rank 2", "silent for 4 s"}));
        },
        {2}, 3);
  });
}

TEST_F(AcrossHosts, AHostWhoseOnlyRankExitsEarlyIsNamed) {
  run(
      [&](Communicator& comm) {
        if (comm.rank() == 2) std::exit(0);
        EXPECT_THAT(error_of_barrier(comm),
                    fails_with(ANYCCL_PEER_LOST, {"lost rank 2", "on far) left the communicator"}));
      },
      {2}, 3);
}

TEST_F(AcrossHosts, ALateOrStoppedRankIsNamedInEveryRanksTimeout) {
  for (const bool stops : {false, true}) {
    run(
        [&](Communicator& comm) {
          comm.set_timeout(5);
          std::this_thread::sleep_for(200ms);
          if (comm.rank() == 2 && stops) raise(SIGSTOP);
          const Error error = comm.rank() == 2 ? error_when_it_comes(comm) : error_of_barrier(comm);
          EXPECT_THAT(error,
                      fails_with(ANYCCL_TIMEOUT, {"waiting for rank 2: rank 2 (pid ",
                                                  stops ? " on far, stopped)" : " on far)", "last called #1 barrier"}));
          EXPECT_EQ(error.ranks(), std::vector{2});
        },
        stops ? std::vector{2} : std::vector<int>());
  }
}

TEST_F(AcrossHosts, ASlowRankIsKnownOnAllHosts) {
  const Shared<std::atomic<int>> last_step;
  const Shared<std::array<std::atomic<bool>, 4>> knows;
  *last_step = 2000;
  run([&](Communicator& comm) {
    const char* text = "";
    for (int step = 0; step < *last_step; ++step) {
      std::this_thread::sleep_for(comm.rank() == 3 ? 40ms : 1ms);
      synchronise(comm);
      check(anyccl_comm_arrivals(comm.get(), &text));
      if (std::string_view(text).starts_with("rank 3 is slow: ")) (*knows)[static_cast<size_t>(comm.rank())] = true;
      const bool all_know = std::ranges::all_of(*knows, [](const std::atomic<bool>& each) { return each.load(); });
      if (comm.rank() == 0 && all_know) *last_step = std::min(last_step->load(), step + 3);
    }
    EXPECT_TRUE((*knows)[static_cast<size_t>(comm.rank())]) << text;
  });
}

TEST_F(AcrossHosts, AnAbortReachesAllHosts) {
  run([&](Communicator& comm) {
    std::this_thread::sleep_for(200ms);
    if (comm.rank() == 3) comm.abort();
    EXPECT_THAT(error_when_it_comes(comm), fails_with(ANYCCL_ABORTED, {"rank 3 called anyccl_comm_abort"}));
  });
}

TEST_F(AcrossHosts, ALibrarysNetworkErrorGivesWayToTheNameOfTheDeadRank) {
  if (platform_.is_real_gpu()) GTEST_SKIP() << "it needs the fake library";
  run(
      [&](Communicator& comm) {
        await_reports();
        std::this_thread::sleep_for(200ms);
        if (comm.rank() == 3) raise(SIGKILL);
        const Error error = error_of([&] {
          comm.barrier();
          setenv("FAKE_NCCL_FAIL", "ncclCommGetAsyncError:6", 1);
          comm.wait();
        });
        EXPECT_THAT(error, fails_with(ANYCCL_PEER_LOST, {"lost rank 3"}));
      },
      {3});
}

TEST_F(AcrossHosts, ALibrarysErrorForATruncatedMessageGivesWayToTheMismatch) {
  if (platform_.is_real_gpu()) GTEST_SKIP() << "it needs the fake library";
  run([&](Communicator& comm) {
    await_reports();
    const auto buffer = comm.alloc<float>(comm.rank() < 2 ? 8 : 1 << 20);
    const Error error = error_of([&] {
      comm.all_reduce(buffer);
      setenv("FAKE_NCCL_FAIL", "ncclCommGetAsyncError:5", 1);
      comm.wait();
    });
    EXPECT_THAT(error.status() != ANYCCL_OK ? error : error_when_it_comes(comm),
                fails_with(ANYCCL_MISMATCH, {"count=8,", "count=1048576,"}));
  });
}

TEST_F(AcrossHosts, AChannelThatHangsOrFailsHarmsNothingAndIsNamedInATimeout) {
  run_ranks(2, [&](int rank) {
    Communicator carrier;
    setenv("ANYCCL_HOST_ID", rank == 0 ? "near" : "far", 1);
    Options options = platform_.set_up(rank);
    options.all_gather = [](void* comm, const void* mine, void* all, size_t bytes) -> int {
      return anyccl_all_gather(static_cast<anyccl_comm*>(comm), mine, all, bytes, ANYCCL_U8, nullptr);
    };
    options.all_gather_context = carrier.get();
    Communicator comm(options);
    static const bool kHangs = rank == 1;
    constexpr auto kBroken = [](auto...) -> int { return kHangs ? pause() : 5; };
    const anyccl_channel channel = {sizeof channel, "the test's store", nullptr, kBroken, kBroken, kBroken, nullptr};
    check(anyccl_comm_set_channel(comm.get(), &channel));
    for (int step = 0; step < 10; ++step, std::this_thread::sleep_for(100ms)) expect_working(comm, 2);
    comm.set_timeout(1);
    if (rank == 0) {
      EXPECT_THAT(error_of_barrier(comm),
                  fails_with(ANYCCL_TIMEOUT, {"cannot be heard through the test's store", "returned 5"}));
    }
    carrier.barrier();
  });
}

}  // namespace
}  // namespace anyccl::test
