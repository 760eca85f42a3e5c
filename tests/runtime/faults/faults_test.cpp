// Injects faults into real processes, on every kind of back end.
#include <csignal>
#include <thread>

#include "base/text.hpp"
#include "support/driver.hpp"
#include "support/fakes/gpu.hpp"
#include "support/platform.hpp"

namespace anyccl::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Property;

auto blames(int rank) { return Property("ranks", &Error::ranks, ElementsAre(rank)); }

class Faults : public testing::TestWithParam<Platform> {
 protected:
  // A fault ends the whole communicator, so no rank may cause one while another is still in an earlier call.
  // Creating another communicator serves as a barrier that the fault cannot affect.
  static void line_up() { const Communicator apart; }

  // Makes a first call, because a vendor's library connects its ranks only then.
  static Communicator connected(int rank, double timeout = 0) {
    // The option's deadline holds for creation too, and on a busy GPU the driver alone can take longer than that to
    // start. So on a real GPU the deadline is shortened only afterwards.
    const bool shortens_later = timeout != 0 && GetParam().is_real_gpu();
    Options options = GetParam().set_up(rank);
    options.timeout = shortens_later ? 0 : timeout;
    Communicator comm(options);
    comm.barrier();
    comm.wait();
    if (shortens_later) comm.set_timeout(6);
    line_up();
    return comm;
  }

  static Error error_in(Communicator& comm, const std::function<void()>& calls) {
    const base::Clock::time_point start = base::Clock::now();
    const Error error = error_of([&] {
      calls();
      comm.wait();
    });
    if (GetParam().is_real_gpu())
      std::printf("after %.2f s: %s\n", base::to_seconds(base::Clock::now() - start), error.what());
    return error;
  }

  static Error barrier_error(Communicator& comm) {
    return error_in(comm, [&] { comm.barrier(); });
  }

  // Waits through the GPU's driver, like a program that never calls anyccl_wait.
  static void synchronize_in_the_driver(const Communicator& comm, void* stream) { Driver(comm).synchronize(stream); }
};

struct Variant {
  anyccl_collective kind = ANYCCL_ALL_REDUCE;
  size_t count = 8;
  anyccl_dtype dtype = ANYCCL_F32;
  anyccl_op op = ANYCCL_SUM;
  int root = 0;
};

TEST_P(Faults, RanksThatDisagreeAllGetBothCalls) {
  const std::vector<std::tuple<Variant, Variant, std::string, std::string>> cases = {
      {{}, {.count = 9}, "all_reduce(count=8, dtype=float32, op=sum)", "all_reduce(count=9, dtype=float32, op=sum)"},
      {{}, {.count = 0}, "count=8", "count=0"},
      {{.count = 0}, {}, "count=0", "count=8"},
      {{}, {.count = 1 << 20}, "count=8", "count=1048576"},
      {{}, {.dtype = ANYCCL_I32}, "float32", "int32"},
      {{}, {.op = ANYCCL_MAX}, "op=sum", "op=max"},
      {{}, {.kind = ANYCCL_BARRIER}, "all_reduce(", "barrier()"},
      {{.kind = ANYCCL_BROADCAST}, {.kind = ANYCCL_BROADCAST, .root = 1}, "root=0", "root=1"},
  };
  for (const auto& [usual, odd, usual_text, odd_text] : cases) {
    run_ranks(3, [&, &usual = usual, &odd = odd, &usual_text = usual_text, &odd_text = odd_text](int rank) {
      Communicator comm = connected(rank);
      const Variant own = rank == 1 ? odd : usual;
      const auto buffer = comm.alloc<float>(1 << 20);
      const Output data(buffer.data(), own.count, own.dtype);
      const Error error = error_in(comm, [&] {
        if (own.kind == ANYCCL_ALL_REDUCE) comm.all_reduce(data, own.op);
        if (own.kind == ANYCCL_BROADCAST) comm.broadcast(data, own.root);
        if (own.kind == ANYCCL_BARRIER) comm.barrier();
      });
      EXPECT_THAT(error, fails_with(ANYCCL_MISMATCH, {usual_text, odd_text, "rank 1 called"}));
      EXPECT_THAT(error.ranks(), testing::AnyOf(ElementsAre(0, 1), ElementsAre(1, 2)));
      EXPECT_THAT(error_of([&] { comm.barrier(); }), fails_with(ANYCCL_MISMATCH, {error.what()}));
    });
  }
}

TEST_P(Faults, AReceiveThatDiffersFromItsSendFails) {
  run_ranks(2, [](int rank) {
    Communicator comm = connected(rank);
    const auto buffer = comm.alloc<int>(rank == 0 ? 100 : 50);
    const Error error = error_in(comm, [&] {
      rank == 0 ? comm.send(buffer, 1) : comm.recv(buffer, 0);
      if (rank == 0) comm.barrier();
    });
    EXPECT_THAT(error, fails_with(ANYCCL_MISMATCH, {"rank 0 called send(count=100", "rank 1 called recv(count=50"}));
  });
}

TEST_P(Faults, UnevenCountsThatDisagreeFail) {
  for (const bool gathers : {true, false}) {
    run_ranks(2, [&](int rank) {
      Communicator comm = connected(rank);
      const auto in = comm.alloc<int>(8);
      const auto out = comm.alloc<int>(8);
      const std::array<size_t, 2> even = {4, 4};
      const std::array<size_t, 2> own = {rank == 0 ? 4U : 3U, 4};
      const Error error = error_in(comm, [&] {
        gathers ? comm.all_gather_v(std::span(in).first(4), out, own) : comm.all_to_all_v(in, even, {}, out, own, {});
      });
      EXPECT_THAT(error, fails_with(ANYCCL_MISMATCH,
                                    gathers ? std::vector<std::string>{"total count=8", "total count=7"}
                                            : std::vector<std::string>{"send_counts[1]=4", "recv_counts[0]=3"}));
    });
  }
}

TEST_P(Faults, AKilledRankIsNamedThoughItsChildLivesOn) {
  const Shared<std::atomic<bool>> over;
  run_ranks(3,
            [&](int rank) {
              Communicator comm = connected(rank);
              if (rank == 1) {
                if (fork() == 0) _exit(eventually([&] { return over->load(); }) ? 0 : 1);
                raise(SIGKILL);
              }
              EXPECT_THAT(barrier_error(comm),
                          AllOf(fails_with(ANYCCL_PEER_LOST,
                                           {"lost rank 1", "exited or was killed", "last called #1 barrier()"}),
                                blames(1)));
              Communicator survivors = comm.shrink();
              EXPECT_EQ(survivors.rank(), rank / 2);
              expect_working(survivors, 2);
            },
            {1});
  *over = true;
}

TEST_P(Faults, ARankThatDiesBeforeItsFirstCallIsNamed) {
  run_ranks(2,
            [](int rank) {
              Communicator comm(GetParam().set_up(rank));
              if (rank == 0) raise(SIGKILL);
              EXPECT_THAT(barrier_error(comm), AllOf(fails_with(ANYCCL_PEER_LOST, {"has made no call"}), blames(0)));
            },
            {0});
}

TEST_P(Faults, ARankKilledInMidTransferIsNamed) {
  for (const bool collective : {true, false}) {
    run_ranks(2,
              [&](int rank) {
                Communicator comm = connected(rank);
                const auto allocated = comm.alloc<char>(32 << 20);
                std::vector<char> ordinary(allocated.size());
                const Output data = GetParam().on_gpu() ? Output(allocated) : Output(ordinary);
                const std::jthread killer([&] {
                  std::this_thread::sleep_for(150ms);
                  if (rank == 0) kill(getpid(), SIGKILL);
                });
                const Error error = error_in(comm, [&] {
                  for (;; comm.wait()) {
                    if (collective) comm.broadcast(data, 0);
                    if (!collective) rank == 0 ? comm.send(data, 1) : comm.recv(data, 0);
                  }
                });
                EXPECT_THAT(error, AllOf(fails_with(ANYCCL_PEER_LOST), blames(0)));
              },
              {0});
  }
}

TEST_P(Faults, ARankThatLeavesIsLostOnlyToThoseWhoNeedIt) {
  run_ranks(3, [](int rank) {
    Communicator comm = connected(rank);
    if (rank == 2) return;
    const auto value = upload(comm, std::vector{rank});
    if (rank == 1) std::this_thread::sleep_for(600ms);
    rank == 1 ? comm.send(value, 0) : comm.recv(value, 1);
    EXPECT_THAT(download(comm, value), ElementsAre(1));
    rank == 0 ? comm.send(value, 1) : comm.recv(value, 0);
    comm.wait();
    EXPECT_THAT(barrier_error(comm), AllOf(fails_with(ANYCCL_PEER_LOST), blames(2)));
  });
}

TEST_P(Faults, AStoppedRankIsNamedAtTheDeadline) {
  run_ranks(3,
            [](int rank) {
              Communicator comm = connected(rank, 2);
              if (rank == 2) raise(SIGSTOP);
              EXPECT_THAT(barrier_error(comm),
                          AllOf(fails_with(ANYCCL_TIMEOUT, {"in #2 barrier()", "waiting for rank 2",
                                                            "stopped) last called #1 barrier()"}),
                                blames(2)));
              Communicator survivors = comm.shrink();
              expect_working(survivors, 2);
            },
            {2});
}

TEST_P(Faults, ALateRankIsToldThatTheOthersWentOn) {
  const Shared<std::atomic<bool>> shrunk;
  run_ranks(2, [&](int rank) {
    Communicator comm = connected(rank, 2);
    if (rank == 1) eventually([&] { return shrunk->load(); });
    EXPECT_THAT(barrier_error(comm), AllOf(fails_with(ANYCCL_TIMEOUT), blames(1)));
    EXPECT_THAT(error_of([&] { EXPECT_EQ(comm.shrink().size(), 1); }),
                fails_with(rank == 0 ? ANYCCL_OK : ANYCCL_ABORTED));
    *shrunk = true;
  });
}

class GpuFaults : public Faults {};

TEST_P(GpuFaults, ARankInItsOwnSynchroniseIsReleased) {
  for (const auto& [replays, signal] :
       {std::pair{false, SIGKILL}, {true, SIGKILL}, {false, SIGSTOP}, {true, SIGSTOP}}) {
    run_ranks(2,
              [replays = replays, signal = signal](int rank) {
                Communicator comm = connected(rank, signal == SIGSTOP ? 2 : 0);
                const Stream stream = comm.stream();
                const Graph graph = comm.capture(stream, [&] { comm.barrier(stream); });
                graph.launch(stream);
                comm.wait(stream);
                line_up();
                if (rank == 1) raise(signal);
                const Error error = error_in(comm, [&] {
                  replays ? graph.launch(stream) : comm.barrier(stream);
                  synchronize_in_the_driver(comm, stream);
                });
                EXPECT_THAT(error, AllOf(fails_with(signal == SIGKILL ? ANYCCL_PEER_LOST : ANYCCL_TIMEOUT), blames(1)));
              },
              {1});
  }
}

TEST_P(Faults, HealthyWorkMayOutlastTheDeadline) {
  run_ranks(2, [](int rank) {
    Communicator comm = connected(rank, 2);
    const Stream stream = comm.stream();
    const auto step = [&] { comm.barrier(stream); };
    std::optional<Graph> graph;
    if (GetParam().on_gpu()) graph = comm.capture(stream, step);
    // Rank 0 is waiting nearly all the time, but never for long.
    for (int i = 0; i < 30; ++i) {
      if (rank == 1) std::this_thread::sleep_for(GetParam().is_real_gpu() ? 300ms : 100ms);
      graph ? graph->launch(stream) : step();
    }
    comm.wait(stream);
  });
}

TEST_P(Faults, AbortFromAnotherThreadReleasesEveryRank) {
  const Shared<std::atomic<int>> released;
  run_ranks(3, [&](int rank) {
    Communicator comm = connected(rank);
    if (rank == 2) {
      EXPECT_TRUE(eventually([&] { return *released == 2; }));
    }
    const std::jthread aborter([&] {
      std::this_thread::sleep_for(300ms);
      if (rank == 1) comm.abort();
    });
    EXPECT_THAT(barrier_error(comm), AllOf(fails_with(ANYCCL_ABORTED, {"anyccl_comm_abort"}), blames(1)));
    ++*released;
  });
}

TEST_P(Faults, TheInterruptHookEndsAWait) {
  const Shared<std::atomic<bool>> over;
  run_ranks(2, [&](int rank) {
    std::atomic<bool> pressed = false;
    Options options = GetParam().set_up(rank);
    options.interrupted = [](void* flag) { return static_cast<std::atomic<bool>*>(flag)->exchange(false) ? 1 : 0; };
    options.interrupted_context = &pressed;
    Communicator comm(options);
    comm.barrier();
    comm.wait();
    if (rank == 1) eventually([&] { return over->load(); });
    std::this_thread::sleep_for(200ms);
    pressed = true;
    EXPECT_THAT(barrier_error(comm), AllOf(fails_with(ANYCCL_ABORTED, {"interrupted"}), blames(0)));
    *over = true;
  });
}

TEST_P(Faults, DestroyDoesNotWaitForOtherRanks) {
  run_ranks(2,
            [](int rank) {
              std::optional<Communicator> comm = connected(rank);
              if (rank == 1) raise(SIGSTOP);
              if (GetParam().on_gpu()) comm->barrier();  // This call is queued, and never finishes.
              const base::Clock::time_point start = base::Clock::now();
              comm.reset();
              // docs/faults.md allows a little over five seconds. Waiting for the peer would last the whole deadline.
              EXPECT_LT(base::to_seconds(base::Clock::now() - start), 10);
            },
            {1});
}

TEST_P(Faults, ShrinkWithNamedRanksLeavesAHealthyParentWorking) {
  run_ranks(3, [](int rank) {
    Communicator comm = connected(rank);
    if (rank != 0) {
      Communicator rest = comm.shrink(std::array{0});
      EXPECT_EQ(rest.rank(), rank - 1);
      expect_working(rest, 2);
    }
    EXPECT_THAT(error_of([&] { comm.shrink(std::array{rank}); }),
                fails_with(ANYCCL_INVALID_ARGUMENT, {"the calling rank"}));
    expect_working(comm, 3);
  });
}

TEST_P(Faults, AForkedChildCanNeitherUseNorHarmTheCommunicator) {
  run_ranks(2, [](int rank) {
    Communicator comm = connected(rank);
    const auto value = upload(comm, std::vector{1});
    in_child([&] {
      EXPECT_THAT(error_of([&] { comm.barrier(); }), fails_with(ANYCCL_INVALID_ARGUMENT, {"parent process"}));
      EXPECT_EQ(anyccl_free(value.data()), ANYCCL_OK);
      EXPECT_EQ(anyccl_comm_destroy(comm.get()), ANYCCL_OK);
      _exit(HasFailure() ? 1 : 0);
    });
    if (rank == 0) std::this_thread::sleep_for(400ms);
    comm.all_reduce(value);
    EXPECT_THAT(download(comm, value), ElementsAre(2));
  });
}

INSTANTIATE_TEST_SUITE_P(, Faults, testing::ValuesIn(main_platforms()), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Ordered, Faults, testing::Values(platform_named("ordered_without_peer_access")),
                         testing::PrintToStringParamName());

INSTANTIATE_TEST_SUITE_P(, GpuFaults,
                         testing::ValuesIn(unless_overridden({platform_named("nccl"), platform_named("rccl")})),
                         testing::PrintToStringParamName());

TEST(HostFaults, AFailureInAGroupEndsItsOtherCommunicators) {
  run_ranks(2, [](int rank) {
    Communicator first;
    Communicator second;
    std::vector<int> data(static_cast<size_t>(rank) + 1);
    const Error error = error_of([&] {
      group([&] {
        first.all_reduce(data);
        if (rank == 0) second.barrier();
      });
    });
    EXPECT_THAT(error, fails_with(ANYCCL_MISMATCH));
    EXPECT_TRUE(eventually([&] { return anyccl_comm_status(second.get()) == ANYCCL_ABORTED; }));
  });
}

TEST(HostFaults, ThreadsMayFreeTheirBuffersAsSoonAsACallFails) {
  for (int round = 0; round < 20; ++round) {
    LocalRanks ranks(3);
    std::vector<std::jthread> threads;
    for (Communicator& comm : ranks) {
      threads.emplace_back([&] {
        std::vector<float> data(1 << 21);
        while (anyccl_all_reduce(comm.get(), data.data(), data.data(), data.size(), ANYCCL_F32, ANYCCL_SUM, nullptr) ==
               ANYCCL_OK)
          continue;
        EXPECT_THAT(anyccl_last_error(), testing::HasSubstr("aborted"));
      });
    }
    std::this_thread::sleep_for(round * 1ms);
    ranks[0].abort();
  }
}

TEST(VendorFaults, AnErrorOfQueuedWorkEndsTheCommunicator) {
  in_child([] {
    setenv("FAKE_NCCL_FAIL", "ncclCommGetAsyncError:6", 1);
    const Platform platform = platform_named("nccl");
    Communicator comm(platform.set_up(0));
    const auto barrier_and_wait = [&] {
      comm.barrier();
      comm.wait();
    };
    EXPECT_THAT(error_of(barrier_and_wait), fails_with(ANYCCL_PEER_LOST, {"queued work failed in NCCL"}));
  });
}

TEST(VendorFaults, ARankThatIsStoppedWhileItWaitsIsNamed) {
  // Rank 1 stops only when its monitor has said that it waits, so its records look just like those of rank 0.
  run_ranks(2,
            [](int rank) {
              Options options = platform_named("nccl").set_up(rank);
              options.timeout = rank == 0 ? 2 : 60;
              Communicator comm(options);
              comm.barrier();
              comm.wait();
              if (rank == 1) {
                const auto* gpu = symbol_in<const fake::GpuHooks*()>("libcuda.so.1", "fake_cuda_hooks")();
                gpu->enqueue_on(rank, nullptr, [] {
                  std::this_thread::sleep_for(500ms);
                  raise(SIGSTOP);
                });
              }
              comm.barrier();
              EXPECT_THAT(error_of([&] { comm.wait(); }), AllOf(fails_with(ANYCCL_TIMEOUT, {"stopped)"}), blames(1)));
            },
            {1});
}

TEST(VendorFaults, NeitherAWaiterNorAGraphOutlivesItsCommunicator) {
  run_ranks(2,
            [](int rank) {
              const Platform platform = platform_named("nccl");
              std::atomic<bool> waiting = false;
              Options options = platform.set_up(rank);
              options.interrupted = [](void* flag) {
                *static_cast<std::atomic<bool>*>(flag) = true;
                return 0;
              };
              options.interrupted_context = &waiting;
              std::optional<Communicator> comm(std::in_place, options);
              waiting = false;
              if (rank == 1) raise(SIGSTOP);
              const Graph graph = [&] {
                const Stream stream = comm->stream();
                return comm->capture(stream, [&] { comm->barrier(stream); });
              }();
              std::jthread waiter([&] { EXPECT_EQ(anyccl_wait(comm->get(), nullptr), ANYCCL_ABORTED); });
              EXPECT_TRUE(eventually([&] { return waiting.load(); }));
              EXPECT_THAT(error_of(anyccl_comm_destroy(comm->get())),
                          fails_with(ANYCCL_INVALID_ARGUMENT, {"under way"}));
              comm->abort();
              waiter.join();
              comm.reset();
              EXPECT_THAT(error_of([&] { graph.launch(nullptr); }), fails_with(ANYCCL_INVALID_ARGUMENT, {"destroyed"}));
            },
            {1});
}

TEST(VendorFaults, AMismatchIsNamedThoughThousandsOfCallsFollow) {
  platform_named("nccl").run(2, [](Communicator& comm) {
    const auto buffer = comm.alloc<int>(2);
    const Error error = error_of([&] {
      for (int i = 0; i < 5000; ++i)
        comm.all_reduce(std::span(buffer).first(1), i == 10 && comm.rank() == 1 ? ANYCCL_MIN : ANYCCL_MAX);
      comm.wait();
    });
    EXPECT_THAT(error, AllOf(fails_with(ANYCCL_MISMATCH), Property(&Error::ranks, ElementsAre(0, 1))));
  });
}

}  // namespace
}  // namespace anyccl::test
