// Creating a communicator must fail cleanly when it cannot succeed, both within a host and through a rendezvous folder.
#include <fcntl.h>
#include <sys/stat.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <thread>

#include "base/files.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "runtime/conformance/checker.hpp"
#include "support/shell.hpp"

namespace anyccl::test {
namespace {

using testing::ElementsAre;

Error creation_error(const Options& options = {}) {
  return error_of([&] { Communicator comm(options); });
}

class Creation : public testing::TestWithParam<bool> {
 protected:
  // Starts one process for each (rank, size), and expects all to fail alike.
  void expect_all_to_fail(const std::vector<std::pair<int, int>>& places, double timeout,
                          const testing::Matcher<const Error&>& expected) {
    const Shared<std::atomic<size_t>> ready;
    run_ranks(static_cast<int>(places.size()), [&](int index) {
      Options options;
      std::tie(options.rank, options.size) = places[static_cast<size_t>(index)];
      options.timeout = timeout;
      if (GetParam()) options.rendezvous_dir = folder_.path().c_str();
      ++*ready;
      eventually([&] { return *ready == places.size(); });
      EXPECT_THAT(creation_error(options), expected);
    });
  }

  TemporaryFolder folder_;
};

TEST_P(Creation, NamesTheRanksThatNeverCome) {
  expect_all_to_fail(
      {{0, 4}, {2, 4}}, 1,
      testing::AllOf(fails_with(ANYCCL_TIMEOUT, {"ranks 1, 3"}), testing::Property(&Error::ranks, ElementsAre(1, 3))));
  expect_all_to_fail({{1, 2}}, 0.2, fails_with(ANYCCL_TIMEOUT, {"rank 0"}));
}

TEST_P(Creation, RefusesADuplicateRank) {
  expect_all_to_fail({{0, 3}, {1, 3}, {1, 3}}, 0, fails_with(ANYCCL_MISMATCH, {"rank 1 joined twice"}));
}

TEST_P(Creation, RefusesUnequalSizes) {
  expect_all_to_fail({{0, 2}, {1, 3}}, 0, fails_with(ANYCCL_MISMATCH, {"world size: rank 0 has 2 but rank 1 has 3"}));
}

INSTANTIATE_TEST_SUITE_P(, Creation, testing::Bool(),
                         [](const auto& test) { return test.param ? "through_a_folder" : "on_one_host"; });

TEST(CreationFaults, ARankKilledWhileItWaitsIsNamed) {
  for (const int victim : {0, 1}) {
    run_ranks(2,
              [&](int rank) {
                // Rank 0 comes first and so admits the others. Rank 2 never comes.
                if (rank == 1) std::this_thread::sleep_for(200ms);
                Options options;
                options.rank = rank;
                options.size = 3;
                int polls_left = rank == victim ? 12 : -1;
                options.interrupted = [](void* left) { return --*static_cast<int*>(left) == 0 ? raise(SIGKILL) : 0; };
                options.interrupted_context = &polls_left;
                EXPECT_THAT(creation_error(options), fails_with(ANYCCL_PEER_LOST, {base::concat("lost rank ", victim),
                                                                                   "creating the communicator"}));
              },
              {victim});
  }
}

TEST(CreationFaults, TheFirstRankDyingBeforeItAnswersIsNoticed) {
  const std::string job = unique_id();
  const Shared<std::atomic<bool>> connected;
  Processes processes;
  const auto start = [&](int rank, int (*hook)(void*)) {
    return processes.start([&] {
      become_rank(job, rank, 2);
      Options options;
      options.interrupted = hook;
      options.interrupted_context = &*connected;
      EXPECT_THAT(creation_error(options), fails_with(ANYCCL_PEER_LOST, {"the first rank to arrive"}));
    });
  };
  const pid_t first = start(0, [](void*) { return raise(SIGSTOP); });
  ASSERT_TRUE(eventually([&] { return base::is_stopped(first); }));
  start(1, [](void* flag) {
    *static_cast<std::atomic<bool>*>(flag) = true;
    return 0;
  });
  ASSERT_TRUE(eventually([&] { return connected->load(); }));
  processes.discard(first);
  processes.join_all();
}

TEST(CreationFaults, RanksThatCouldJoinTheWrongJobOrNoneAreRefused) {
  in_child([] {
    const TemporaryFolder folder;
    for (const auto& [name, value] : {std::pair{"PMI_RANK", "0"}, {"PMI_SIZE", "2"}, {"MPI_LOCALNRANKS", "1"}})
      setenv(name, value, 1);
    const Platform platform = platform_named("nccl");
    Options options = platform.set_up(0);
    options.rendezvous_dir = folder.path().c_str();
    EXPECT_THAT(creation_error(options), fails_with(ANYCCL_INVALID_ARGUMENT, {"ANYCCL_JOB_ID"}));
    options.rendezvous_dir = nullptr;
    options.size = 4;
    EXPECT_THAT(creation_error(options), fails_with(ANYCCL_UNAVAILABLE, {"ANYCCL_RENDEZVOUS_DIR"}));
  });
}

TEST(CreationFaults, RefusesUnequalLibrariesAndSettings) {
  run_ranks(2, [](int rank) {
    const Platform platform = platform_named(rank == 0 ? "nccl" : "nccl_2_18");
    EXPECT_THAT(creation_error(platform.set_up(rank)),
                fails_with(ANYCCL_MISMATCH, {"rank 0 has NCCL 2.28.9 but rank 1 has NCCL 2.18.3"}));
  });
  run_ranks(2, [](int rank) {
    if (rank == 1) setenv("ANYCCL_SINGLE_COPY", "0", 1);
    EXPECT_THAT(creation_error(), fails_with(ANYCCL_MISMATCH, {"ANYCCL_SINGLE_COPY"}));
  });
}

TEST(CreationFaults, RefusesAnotherVersion) {
  Options options;
  options.size = 2;
  // The callback gives back our own peer info as the peer's, with another rank and another protocol number. Every
  // version keeps that number in the first field.
  options.all_gather = [](void*, const void* mine, void* all, size_t bytes) {
    for (size_t rank = 0; rank < 2; ++rank) std::memcpy(static_cast<char*>(all) + rank * bytes, mine, bytes);
    const std::array<int32_t, 2> protocol_and_rank = {999, 1};
    std::memcpy(static_cast<char*>(all) + bytes, protocol_and_rank.data(), sizeof protocol_and_rank);
    return 0;
  };
  EXPECT_THAT(creation_error(options), fails_with(ANYCCL_MISMATCH, {"version", "rank 1 has 999"}));
}

TEST(CreationFaults, AFailureOfOneRanksLibraryReachesTheOthers) {
  run_ranks(2, [](int rank) {
    if (rank == 1) setenv("FAKE_NCCL_FAIL", "ncclCommInitRank:2", 1);
    const Platform platform = platform_named("nccl");
    EXPECT_THAT(creation_error(platform.set_up(rank)),
                fails_with(ANYCCL_SYSTEM_ERROR, {"rank 1: creating the communicator failed"}));
  });
}

TEST(RendezvousFolder, ARankWhoseInvitationIsWithdrawnWaitsForTheNext) {
  const TemporaryFolder folder;
  const std::string job = unique_id();
  const Shared<std::atomic<bool>> is_waiting;
  const auto join_as = [&](int rank) {
    become_rank(job, rank, 2);
    WhileWaiting while_waiting;
    if (rank == 1) while_waiting.run([&] { *is_waiting = true; });
    Options options = while_waiting.hooked();
    options.rendezvous_dir = folder.path().c_str();
    Communicator(options).barrier();
  };
  Processes ranks;
  const pid_t first_attempt = ranks.start([&] { join_as(0); });
  ASSERT_TRUE(eventually([&] { return !base::find_paths(folder.path(), "*/invitation").empty(); }));
  ranks.discard(first_attempt);

  // A pipe in the invitation's place holds rank 1 in its read until rank 0's folder has gone.
  const std::filesystem::path invitation = base::find_paths(folder.path(), "*/invitation").at(0);
  const std::string text = base::read_file(invitation).value();
  std::filesystem::remove(invitation);
  ASSERT_EQ(mkfifo(invitation.c_str(), S_IRWXU), 0);
  ranks.start([&] { join_as(1); });
  base::Descriptor pipe;
  ASSERT_TRUE(eventually([&] {
    pipe = base::Descriptor(open(invitation.c_str(), O_WRONLY | O_NONBLOCK));
    return static_cast<bool>(pipe);
  }));
  ASSERT_TRUE(base::write_all(pipe.get(), text));
  std::filesystem::remove_all(invitation.parent_path());
  pipe = base::Descriptor();

  ASSERT_TRUE(eventually([&] { return is_waiting->load(); }));
  ranks.start([&] { join_as(0); });
  ranks.join_all();
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(RendezvousFolder, ARank0ThatAnotherHasDisplacedSaysSoAfterTheOtherHasLeft) {
  const TemporaryFolder folder;
  const std::string job = unique_id();
  const Shared<std::atomic<int>> step;
  const auto options_of = [&](int rank, Options options) {
    become_rank(job, rank, 2);
    options.rendezvous_dir = folder.path().c_str();
    return options;
  };
  Processes displaced;
  displaced.start([&] {
    WhileWaiting while_waiting;
    while_waiting.run([&] {
      *step = 1;
      eventually([&] { return *step == 2; });
    });
    EXPECT_THAT(creation_error(options_of(0, while_waiting.hooked())),
                fails_with(ANYCCL_MISMATCH, {"rank 0 joined twice"}));
  });
  ASSERT_TRUE(eventually([&] { return *step == 1; }));
  Processes others;
  for (const int rank : {0, 1}) others.start([&] { const Communicator comm(options_of(rank, {})); });
  others.join_all();
  *step = 2;
  displaced.join_all();
}

// Two pretend hosts with two ranks each.
class TwoHosts : public testing::Test {
 protected:
  void run(const std::function<void(int)>& body, const std::vector<int>& victims = {}) const {
    run_ranks(
        4,
        [&](int rank) {
          setenv("ANYCCL_JOB_ID", job_.c_str(), 1);
          setenv("ANYCCL_HOST_ID", rank % 2 == 0 ? "even" : "odd", 1);
          body(rank);
        },
        victims);
  }

  Options through_folder(int rank) const {
    Options options = platform_.set_up(rank);
    options.rendezvous_dir = folder_.path().c_str();
    return options;
  }

  void expect_working(Communicator& comm) const {
    Checker checker(platform_, comm);
    checker.run({ANYCCL_ALL_REDUCE, ANYCCL_I32, ANYCCL_SUM, 1000});
    checker.run({ANYCCL_ALL_TO_ALL_V, ANYCCL_I32, ANYCCL_SUM, 1000});
  }

  const std::string job_ = unique_id();
  const Platform platform_ = unless_overridden({platform_named("nccl")})[0];
  TemporaryFolder folder_;
};

TEST_F(TwoHosts, GpuRanksBootstrapThroughAFolderAndLeaveItEmpty) {
  run([&](int rank) {
    for (int again = 0; again < 2; ++again) {
      Communicator comm(through_folder(rank));
      expect_working(comm);
      Communicator half = comm.split(rank / 2).value();
      expect_working(half);
    }
  });
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
}

TEST_F(TwoHosts, FilesOfAKilledJobWithTheSameKeyDoNotMislead) {
  {
    Processes earlier;
    for (int rank = 0; rank < 3; ++rank) {
      earlier.start([&] {
        become_rank(job_, rank, 4);
        const Communicator comm(through_folder(rank));
      });
    }
    ASSERT_TRUE(eventually([&] { return base::find_paths(folder_.path(), "*/answer-*").size() == 2; }));
  }
  run([&](int rank) {
    if (rank == 0) std::this_thread::sleep_for(300ms);  // The others first see only what is stale.
    Communicator comm(through_folder(rank));
    expect_working(comm);
  });
}

TEST_F(TwoHosts, GpuRanksBootstrapThroughACallback) {
  run([&](int rank) {
    const std::string host = std::getenv("ANYCCL_HOST_ID");
    unsetenv("ANYCCL_HOST_ID");
    Communicator carrier;
    setenv("ANYCCL_HOST_ID", host.c_str(), 1);
    Options options = platform_.set_up(rank);
    options.all_gather = [](void* comm, const void* mine, void* all, size_t bytes) -> int {
      return anyccl_all_gather(static_cast<anyccl_comm*>(comm), mine, all, bytes, ANYCCL_U8, nullptr);
    };
    options.all_gather_context = carrier.get();
    Communicator comm(options);
    expect_working(comm);
  });
}

TEST_F(TwoHosts, WithoutAWayToBootstrapTheErrorSaysWhatToSet) {
  run([&](int rank) {
    setenv("LOCAL_WORLD_SIZE", "2", 1);
    EXPECT_THAT(creation_error(platform_.set_up(rank)),
                fails_with(ANYCCL_UNAVAILABLE, {"2 are on this host", "mpirun", "ANYCCL_RENDEZVOUS_DIR"}));
    Options on_cpu;
    on_cpu.rendezvous_dir = folder_.path().c_str();
    EXPECT_THAT(creation_error(on_cpu), fails_with(ANYCCL_UNAVAILABLE, {"need MPI"}));
  });
}

TEST_F(TwoHosts, SurvivorsOnBothGoOnWithoutANamedRank) {
  const Shared<std::atomic<int>> ready;
  run(
      [&](int rank) {
        Options options = through_folder(rank);
        options.timeout = platform_.is_real_gpu() ? 10 : 3;
        Communicator comm(options);
        expect_working(comm);
        ++*ready;
        eventually([&] { return *ready >= 4; });
        if (rank == 3) raise(SIGKILL);
        const Error error = error_of([&] {
          comm.barrier();
          comm.wait();
        });
        // The rank on the victim's host learns of its death at once. The other host's ranks wait for the deadline,
        // unless the library notices first.
        if (rank == 1) {
          EXPECT_THAT(error, fails_with(ANYCCL_PEER_LOST, {"lost rank 3"}));
        }
        ++*ready;
        eventually([&] { return *ready == 7; });
        EXPECT_NE(error.status(), ANYCCL_OK);
        EXPECT_THAT(error_of([&] { comm.shrink(); }), fails_with(ANYCCL_UNSUPPORTED, {"name the excluded ranks"}));
        Communicator survivors = comm.shrink(std::array{3});
        EXPECT_EQ(survivors.size(), 3);
        expect_working(survivors);
      },
      {3});
}

}  // namespace
}  // namespace anyccl::test
