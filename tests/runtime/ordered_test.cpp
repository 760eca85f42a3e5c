// When the ordered back end is chosen, and how it behaves around its reductions. The conformance suite checks the bits.
#include <csignal>
#include <thread>

#include "runtime/conformance/checker.hpp"
#include "support/driver.hpp"
#include "support/platform.hpp"
#include "support/shell.hpp"

namespace anyccl::test {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr size_t kSeveralRounds = 3000;

// Rank 0 has 2^24, to which adding 1 makes no difference. So only the order of the ranks leaves it as it is.
constexpr float kLarge = 0x1p24F;
Buffer<float> telltale(Communicator& comm) {
  return upload(comm, std::vector(kSeveralRounds, comm.rank() == 0 ? kLarge : 1));
}

// Even and odd ranks are on two pretend hosts.
class OrderedOnTwoHosts : public testing::Test {
 protected:
  Options options_for(int rank) const {
    Options options = platform_.set_up(rank);
    options.rendezvous_dir = folder_.path().c_str();
    return options;
  }

  const Platform platform_ = platform_named("ordered_hosts");
  const TemporaryFolder folder_;
};

TEST_F(OrderedOnTwoHosts, OneRanksWishHoldsOnAllHostsAndInSplits) {
  run_ranks(5, [&](int rank) {
    Options options = options_for(rank);
    options.deterministic = rank == 3 ? 1 : 0;
    Communicator comm(options);
    ASSERT_STREQ(comm.backend(), "ordered");
    const Buffer<float> data = telltale(comm);
    comm.all_reduce(data);
    EXPECT_THAT(download(comm, data), Each(kLarge));

    Communicator across = *comm.split(rank / 3);
    ASSERT_STREQ(across.backend(), "ordered");
    Checker(platform_, across).run({ANYCCL_ALL_REDUCE, ANYCCL_BF16, ANYCCL_AVG, kSeveralRounds});
    EXPECT_STREQ(comm.split(rank % 2)->backend(), rank % 2 == 1 ? "hybrid" : "vendor");
  });
}

TEST_F(OrderedOnTwoHosts, ARankThatAsksForTheLibraryOrCannotStartMakesAllRefuse) {
  for (const bool asks : {true, false}) {
    run_ranks(2, [&](int rank) {
      Options options = options_for(rank);
      options.deterministic = rank == 0 ? 1 : 0;
      if (rank == 1 && asks) options.backend = "vendor";
      if (rank == 1 && !asks) setenv("ANYCCL_ORDERED_TUNING", "stage=1", 1);
      Communicator comm(options);
      const Buffer<float> data = telltale(comm);
      EXPECT_THAT(error_of([&] { comm.all_reduce(data); }),
                  fails_with(ANYCCL_UNSUPPORTED, {"`deterministic`", asks ? "asks for the vendor" : "on rank 1"}));
      expect_working(comm, 2);
    });
  }
}

TEST_F(OrderedOnTwoHosts, HostsThatDisagreeOnTheRoundsAreTold) {
  run_ranks(2, [&](int rank) {
    const Options options = options_for(rank);
    if (rank == 1) setenv("ANYCCL_ORDERED_TUNING", "staging=65536", 1);
    EXPECT_THAT(error_of([&] { Communicator comm(options); }), fails_with(ANYCCL_MISMATCH, {"ANYCCL_ORDERED_TUNING"}));
  });
}

TEST_F(OrderedOnTwoHosts, AMessageMayBeUnderWayAcrossAReduction) {
  run_ranks(3, [&](int rank) {
    Communicator comm(options_for(rank));
    const Buffer<float> data = telltale(comm);
    const Buffer<int> message = upload(comm, std::vector{rank + 7});
    const Stream other = comm.stream();
    if (rank == 0) comm.send(message, 1, other);
    if (rank == 0) std::this_thread::sleep_for(20ms);  // The message then reaches the library first.
    comm.all_reduce(data);
    if (rank == 1) comm.recv(message, 0);
    EXPECT_THAT(download(comm, data), Each(kLarge));
    EXPECT_THAT(download(comm, message, other), ElementsAre(rank == 2 ? 9 : 7));
  });
}

TEST_F(OrderedOnTwoHosts, RanksMayGroupTheirCallsDifferently) {
  run_ranks(3, [&](int rank) {
    Communicator comm(options_for(rank));
    Communicator second = *comm.split(0);
    const std::array data = {telltale(comm), telltale(comm), telltale(second)};
    const Buffer<int> integers = upload(comm, std::vector{1});
    const auto calls = [&] {
      comm.all_reduce(data[0]);
      second.all_reduce(data[2]);
      comm.all_reduce(integers);
      comm.all_reduce(data[1]);
    };
    rank == 0 ? calls() : group(calls);
    for (const Buffer<float>& each : data) EXPECT_THAT(download(comm, each), Each(kLarge));
    EXPECT_THAT(download(comm, integers), ElementsAre(3));
  });
}

TEST_F(OrderedOnTwoHosts, StreamsAndGraphsTakeTurnsWithTheStagingMemory) {
  run_ranks(3, [&](int rank) {
    Communicator comm(options_for(rank));
    const std::array streams = {comm.stream(), comm.stream(), comm.stream()};
    std::vector<Buffer<float>> in;
    std::vector<Buffer<float>> out;
    for (const float value : {1.F, 10.F, 100.F}) {
      in.push_back(upload(comm, std::vector(3 * kSeveralRounds, value)));
      out.push_back(comm.alloc<float>(kSeveralRounds));
    }
    const auto call = [&](size_t i) { comm.reduce_scatter(in[i], out[i], ANYCCL_SUM, streams[i]); };
    const Graph graph = comm.capture(streams[2], [&] { call(2); });
    for (int repeat = 0; repeat < 3; ++repeat) {
      call(0);
      call(1);
      graph.launch(streams[2]);
    }
    EXPECT_THAT(download(comm, out[0], streams[0]), Each(3));
    EXPECT_THAT(download(comm, out[1], streams[1]), Each(30));
    EXPECT_THAT(download(comm, out[2], streams[2]), Each(300));
  });
}

TEST(Ordered, OneThreadDrivesNineRanks) {
  in_child([] {
    LocalRanks ranks(9, platform_named("ordered_many").set_up(0));
    ASSERT_STREQ(ranks[0].backend(), "ordered");
    std::vector<Stream> streams;
    std::vector<Buffer<float>> data;
    for (Communicator& comm : ranks) {
      streams.push_back(comm.stream());
      data.push_back(telltale(comm));
    }
    group([&] {
      for (int repeat = 0; repeat < 2; ++repeat) {
        for (size_t rank = 0; rank < data.size(); ++rank)
          ranks[static_cast<int>(rank)].all_reduce(data[rank], repeat == 0 ? ANYCCL_SUM : ANYCCL_AVG, streams[rank]);
      }
    });
    for (size_t rank = 0; rank < data.size(); ++rank)
      EXPECT_THAT(download(ranks[static_cast<int>(rank)], data[rank], streams[rank]), Each(kLarge));
  });
}

// The reduction waits on the second communicator of the library's, which the fault must end too.
TEST(Ordered, AKilledRankReleasesACallAndAReplayThatWaitInTheDriver) {
  for (const bool replays : {false, true}) {
    run_ranks(3,
              [&](int rank) {
                Communicator comm(platform_named("ordered_without_peer_access").set_up(rank));
                const Stream stream = comm.stream();
                const Buffer<float> data = telltale(comm);
                comm.all_reduce(data, ANYCCL_SUM, stream);
                comm.wait(stream);
                const Graph graph = comm.capture(stream, [&] { comm.all_reduce(data, ANYCCL_SUM, stream); });
                {
                  const Communicator all_are_here;
                }
                if (rank == 1) raise(SIGKILL);
                const Error error = error_of([&] {
                  replays ? graph.launch(stream) : comm.all_reduce(data, ANYCCL_SUM, stream);
                  Driver(comm).synchronize(stream);
                  comm.wait(stream);
                });
                EXPECT_THAT(error, fails_with(ANYCCL_PEER_LOST, {"lost rank 1", "#2 all_reduce(count=3000"}));
                Communicator survivors = comm.shrink();
                Checker(platform_named("ordered_without_peer_access"), survivors)
                    .run({ANYCCL_ALL_REDUCE, ANYCCL_F16, ANYCCL_AVG, kSeveralRounds});
              },
              {1});
  }
}

}  // namespace
}  // namespace anyccl::test
