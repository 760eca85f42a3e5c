// What goes wrong on one rank ends a creation, a split or a shrink on all. The deadline is far away, so an error of the
// right kind has not waited for it.
#include <csignal>
#include <filesystem>
#include <thread>

#include "base/text.hpp"
#include "support/platform.hpp"
#include "support/shell.hpp"

namespace anyccl::test {
namespace {

// Lets ranks wait for each other without a communicator.
class Counter {
 public:
  void add() const { ++*count_; }
  void await(int count) const {
    ASSERT_TRUE(eventually([&] { return *count_ >= count; }));
  }
  void add_and_await(int count) const {
    add();
    await(count);
  }

 private:
  Shared<std::atomic<int>> count_;
};

Error error_without_descriptors(bool lacks_them, const std::function<void()>& action) {
  std::optional<OutOfDescriptors> shortage;
  if (lacks_them) shortage.emplace();
  return error_of(action);
}

class FailedCreation : public testing::TestWithParam<bool> {
 protected:
  Options options() const {
    Options options;
    if (GetParam()) options.rendezvous_dir = folder_.path().c_str();
    return options;
  }

  TemporaryFolder folder_;
};

TEST_P(FailedCreation, ReachesTheWaitingRanksAndNotTheirNextAttempt) {
  struct Cause {
    const char* variable;
    const char* value;
    anyccl_status status;
  };
  for (const Cause cause : {Cause{"ANYCCL_SHM_TUNING", "nonsense", ANYCCL_INVALID_ARGUMENT},
                            {"ANYCCL_BACKEND", "nonsense", ANYCCL_INVALID_ARGUMENT},
                            {"ANYCCL_TRACE", "/nonexistent/trace", ANYCCL_INVALID_ARGUMENT}}) {
    for (const int victim : {0, 2}) {
      const Counter waiting;
      run_ranks(3, [&](int rank) {
        WhileWaiting while_waiting;
        while_waiting.run([&] { waiting.add(); });
        if (rank == victim) {
          waiting.await(2);
          setenv(cause.variable, cause.value, 1);
        }
        const Error error = error_of([&] { const Communicator comm(while_waiting.hooked(options())); });
        EXPECT_THAT(error,
                    fails_with(cause.status, {cause.value, rank == victim ? "" : base::concat("rank ", victim)}));
        unsetenv(cause.variable);
        Communicator again(options());
        expect_working(again, 3);
      });
    }
  }
}

TEST_P(FailedCreation, OnAllRanksLetsThemFallBackAtTheirOwnPace) {
  run_ranks(3, [&](int rank) {
    std::this_thread::sleep_for(rank * 400ms);
    Options on_gpu = options();
    on_gpu.device = "cuda:63";
    EXPECT_NE(error_of([&] { const Communicator comm(on_gpu); }).status(), ANYCCL_OK);
    Communicator on_cpu(options());
    expect_working(on_cpu, 3);
  });
}

// One rank never comes, and it may be the one that would lead the others.
TEST_P(FailedCreation, ByAnInterruptOrASettingReachesTheRanksThatWaitForAnother) {
  for (const auto& [victim, absent] : {std::pair{1, 3}, {0, 3}, {1, 0}}) {
    for (const bool interrupted : {true, false}) {
      const Counter waiting;
      run_ranks(4, [&, victim = victim, absent = absent](int rank) {
        if (rank == absent) return;
        WhileWaiting while_waiting;
        while_waiting.run([&] { waiting.add(); });
        Options own = while_waiting.hooked(options());
        if (rank == victim) waiting.await(2);
        if (rank == victim && interrupted) own.interrupted = [](void*) { return 1; };
        if (rank == victim && !interrupted) own.device = "nonsense";
        EXPECT_THAT(error_of([&] { const Communicator comm(own); }),
                    fails_with(interrupted ? ANYCCL_ABORTED : ANYCCL_INVALID_ARGUMENT,
                               {rank == victim ? "" : base::concat("rank ", victim)}));
      });
    }
  }
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
}

TEST_P(FailedCreation, ReachesARankWhoseFirstAttemptHasTimedOut) {
  const Counter waiting;
  run_ranks(2, [&](int rank) {
    WhileWaiting while_waiting;
    Options own = while_waiting.hooked(options());
    if (rank == 0) {
      Options impatient = options();
      impatient.timeout = 0.05;
      EXPECT_THAT(error_of([&] { const Communicator comm(impatient); }), fails_with(ANYCCL_TIMEOUT));
      while_waiting.run([&] { waiting.add(); });
    } else {
      waiting.await(1);
      own.device = "nonsense";
    }
    EXPECT_THAT(error_of([&] { const Communicator comm(own); }), fails_with(ANYCCL_INVALID_ARGUMENT, {"nonsense"}));
  });
}

INSTANTIATE_TEST_SUITE_P(, FailedCreation, testing::Bool(),
                         [](const auto& test) { return test.param ? "through_a_folder" : "on_one_host"; });

TEST(CreationFaults, ARankThatCannotMakeOrMapTheSharedMemoryTellsTheOthers) {
  const Counter ready;
  run_ranks(3, [&](int) {
    const rlimit limit = {1 << 20, 1 << 20};
    setrlimit(RLIMIT_FSIZE, &limit);
    ready.add_and_await(3);
    EXPECT_THAT(error_of([] { const Communicator comm; }), fails_with(ANYCCL_OUT_OF_MEMORY, {"ulimit -f"}));
  });
}

class SetupCalls : public testing::TestWithParam<Platform> {
 protected:
  // No rank may cause a fault while another is still creating the communicator.
  static Communicator created(int rank, Options options = {}) {
    Options own = GetParam().set_up(rank);
    own.interrupted = options.interrupted;
    own.interrupted_context = options.interrupted_context;
    Communicator comm(own);
    const Communicator all_have_returned;
    return comm;
  }
};

TEST_P(SetupCalls, OneRanksOwnFailureEndsASplit) {
  run_ranks(3, [](int rank) {
    Communicator comm = created(rank);
    EXPECT_THAT(error_without_descriptors(rank == 1, [&] { comm.split(0, -rank); }),
                fails_with(ANYCCL_SYSTEM_ERROR, {"rank 1", "Too many open files"}));
    Communicator again = comm.shrink();
    expect_working(again, 3);
  });
}

TEST_P(SetupCalls, OneRanksOwnFailureEndsAShrinkAndNotItsNextAttempt) {
  for (const std::vector<int>& excluded : {std::vector<int>(), {3}}) {
    const auto body = [&](int rank) {
      Communicator comm = created(rank);
      if (rank == 3) raise(SIGKILL);
      EXPECT_THAT(error_without_descriptors(rank == 1, [&] { comm.shrink(excluded); }),
                  fails_with(ANYCCL_SYSTEM_ERROR, {rank == 1 ? "" : "rank 1", "Too many open files"}));
      Communicator again = comm.shrink(excluded);
      expect_working(again, 3);
    };
    run_ranks(4, body, {3});
  }
}

TEST_P(SetupCalls, UnequalListsEndAShrink) {
  const auto body = [](int rank) {
    Communicator comm = created(rank);
    if (rank == 3) raise(SIGKILL);
    EXPECT_THAT(error_of([&] { comm.shrink(rank == 0 ? std::vector{2, 3} : std::vector{3}); }),
                fails_with(ANYCCL_MISMATCH, {"rank 0 called comm_shrink(size=2", "called comm_shrink(size=3"}));
    Communicator again = comm.shrink(std::array{3});
    expect_working(again, 3);
  };
  run_ranks(4, body, {3});
}

TEST_P(SetupCalls, AShrinkDiffersFromACollective) {
  const auto body = [](int rank) {
    Communicator comm = created(rank);
    if (rank == 2) pause();
    const auto call = [&] {
      if (rank == 0) comm.shrink(std::array{2});
      comm.barrier();
      comm.wait();
    };
    EXPECT_THAT(error_of(call), fails_with(ANYCCL_MISMATCH, {"rank 0 called comm_shrink(", "rank 1 called barrier()"}));
  };
  run_ranks(3, body, {2});
}

TEST_P(SetupCalls, AnAbortEndsAShrinkThatWaits) {
  for (const std::vector<int>& excluded : {std::vector<int>(), {3}}) {
    const auto body = [&](int rank) {
      WhileWaiting while_waiting;
      Communicator comm = created(rank, while_waiting.hooked());
      if (rank >= 2) pause();
      if (rank == 1) while_waiting.run([&] { comm.abort(); });
      EXPECT_THAT(error_of([&] { comm.shrink(excluded); }),
                  fails_with(ANYCCL_ABORTED, {"rank 1", "anyccl_comm_abort"}));
    };
    run_ranks(4, body, {2, 3});
  }
}

TEST_P(SetupCalls, ARankThatIsKeptButDeadEndsAShrink) {
  const auto body = [](int rank) {
    Communicator comm = created(rank);
    if (rank >= 2) raise(SIGKILL);
    EXPECT_THAT(error_of([&] { comm.shrink(std::array{3}); }), fails_with(ANYCCL_PEER_LOST, {"lost rank 2"}));
    Communicator rest = comm.shrink();
    expect_working(rest, 2);
  };
  run_ranks(4, body, {2, 3});
}

INSTANTIATE_TEST_SUITE_P(, SetupCalls, testing::Values(platform_named("shm"), platform_named("nccl")),
                         testing::PrintToStringParamName());

TEST(RetriedShrink, KeepsTheRanksTogetherAfterAMismatch) {
  const Counter created;
  const auto body = [&](int rank) {
    Communicator comm;
    created.add_and_await(3);
    if (rank == 2) raise(SIGKILL);
    EXPECT_THAT(error_of([&] { rank == 0 ? comm.shrink() : comm.shrink(std::array{2}); }), fails_with(ANYCCL_MISMATCH));
    Communicator again = comm.shrink();
    expect_working(again, 2);
  };
  run_ranks(3, body, {2});
}

TEST(RetriedShrink, KeepsTheRanksTogetherIfOneHasMissedTheFirstTry) {
  const Counter created;
  const Counter retrying;
  run_ranks(2, [&](int rank) {
    WhileWaiting while_waiting;
    Communicator comm(while_waiting.hooked());
    created.add_and_await(2);
    if (rank == 0) {
      while_waiting.run([&] { comm.abort(); });
      EXPECT_THAT(error_of([&] { comm.shrink(); }), fails_with(ANYCCL_ABORTED));
      while_waiting.run([&] { retrying.add(); });
    }
    if (rank == 1) retrying.await(1);
    Communicator again = comm.shrink();
    expect_working(again, 2);
  });
}

TEST(RetriedShrink, DoesNotLetARankThatWasLeftOutGoOnAlone) {
  const Counter created;
  const Counter shrunk;
  run_ranks(2, [&](int rank) {
    Communicator comm;
    created.add_and_await(2);
    comm.set_timeout(0.05);
    if (rank == 0) {
      EXPECT_EQ(comm.shrink().size(), 1);
      return shrunk.add();
    }
    shrunk.await(1);
    for (int again = 0; again < 3; ++again)
      EXPECT_THAT(error_of([&] { comm.shrink(); }), fails_with(ANYCCL_ABORTED, {"gone on without it"}));
  });
}

TEST(RetriedShrink, EndsWithTheFailureOfARankThatHasMissedTheFirstTry) {
  const Counter created;
  const Counter retrying;
  const auto body = [&](int rank) {
    WhileWaiting while_waiting;
    Communicator comm(while_waiting.hooked());
    created.add_and_await(3);
    if (rank == 2) raise(SIGKILL);
    if (rank == 0) {
      comm.set_timeout(0.05);
      EXPECT_THAT(error_of([&] { comm.shrink(std::array{2}); }),
                  testing::AllOf(fails_with(ANYCCL_TIMEOUT), testing::Not(fails_with(ANYCCL_TIMEOUT, {"host"}))));
      comm.set_timeout(0);
      while_waiting.run([&] { retrying.add(); });
    }
    if (rank == 1) retrying.await(1);
    EXPECT_THAT(error_without_descriptors(rank == 1, [&] { comm.shrink(std::array{2}); }),
                fails_with(ANYCCL_SYSTEM_ERROR, {"Too many open files"}));
  };
  run_ranks(3, body, {2});
}

// Four ranks split into pairs. Ranks 1 and 3 come first and are then held up, so that 0 and 2 get past the exchange of
// colours and wait in their new communicators. Rank 1 then does `harm`, which must reach rank 2 in the other pair.
void expect_split_to_end(const std::function<void(Communicator&)>& harm, const testing::Matcher<const Error&>& expected,
                         const std::vector<int>& victims) {
  const Counter held;
  const Counter waiting;
  const Counter released;
  const auto body = [&](int rank) {
    WhileWaiting while_waiting;
    Communicator comm(while_waiting.hooked());
    while_waiting.run([&] {
      if (rank % 2 == 0) return waiting.add();
      held.add();
      waiting.await(2);
      if (rank == 1) harm(comm);
      released.await(2);
    });
    if (rank % 2 == 0) held.await(2);
    EXPECT_THAT(error_of([&] { comm.split(rank / 2); }), expected);
    released.add();
    Communicator rest = comm.shrink();
    expect_working(rest, 4 - static_cast<int>(victims.size()));
  };
  run_ranks(4, body, victims);
}

TEST(SplitFaults, ADeathEndsItInAllColours) {
  expect_split_to_end([](Communicator&) { raise(SIGKILL); }, fails_with(ANYCCL_PEER_LOST, {"lost rank 1"}), {1});
}

TEST(SplitFaults, AnAbortEndsItInAllColours) {
  expect_split_to_end([](Communicator& comm) { comm.abort(); }, fails_with(ANYCCL_ABORTED, {"rank 1"}), {});
}

// Rank 1 is the first to arrive in the new communicator, where it stops before it has answered rank 0.
void expect_stopped_first_rank_to_be_named(bool splits) {
  const Counter held;
  const Shared<std::atomic<pid_t>> stopped;
  const auto body = [&](int rank) {
    WhileWaiting while_waiting;
    Communicator comm(while_waiting.hooked());
    comm.barrier();
    if (rank == 2) return;  // The shrink excludes it.
    const auto hold = [&] {
      held.add();
      ASSERT_TRUE(eventually([&] { return *stopped != 0; }));
    };
    const auto derive = [&] { splits ? comm.split(0, -rank) : comm.shrink(std::array{2}); };
    if (rank == 1) {
      held.await(1);
      while_waiting.run([&] {
        *stopped = getpid();
        raise(SIGSTOP);
      });
      return derive();
    }
    comm.set_timeout(2);
    splits ? while_waiting.run(hold) : hold();
    const Error error = error_of(derive);
    EXPECT_THAT(error, fails_with(ANYCCL_TIMEOUT, {"the first rank to arrive"}));
    EXPECT_THAT(error.ranks(), testing::ElementsAre(1)) << error.what();
    kill(*stopped, SIGKILL);
  };
  run_ranks(splits ? 2 : 3, body, {1});
}

TEST(SplitFaults, AStoppedFirstRankIsNamed) { expect_stopped_first_rank_to_be_named(true); }

TEST(ShrinkFaults, AStoppedFirstRankIsNamed) { expect_stopped_first_rank_to_be_named(false); }

// Rank 1 stops after it has admitted rank 0. Rank 2 is absent, but could not have joined either.
TEST(ShrinkFaults, AStoppedFirstRankIsNamedBeforeAnAbsentOne) {
  const Shared<std::atomic<pid_t>> first;
  const Counter finished;
  const auto body = [&](int rank) {
    WhileWaiting while_waiting;
    Communicator comm(while_waiting.hooked());
    comm.barrier();
    if (rank >= 2) return finished.await(1);
    if (rank == 1) {
      while_waiting.run([&] { *first = getpid(); });
      comm.shrink(std::array{3});
      return;
    }
    ASSERT_TRUE(eventually([&] { return *first != 0; }));
    while_waiting.run([&] { kill(*first, SIGSTOP); });
    comm.set_timeout(2);
    const Error error = error_of([&] { comm.shrink(std::array{3}); });
    EXPECT_THAT(error, fails_with(ANYCCL_TIMEOUT));
    EXPECT_THAT(error.ranks(), testing::ElementsAre(1)) << error.what();
    kill(*first, SIGKILL);
    finished.add();
  };
  run_ranks(4, body, {1});
}

}  // namespace
}  // namespace anyccl::test
