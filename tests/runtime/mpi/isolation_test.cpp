// Nothing of one communicator reaches another, or outlives it. These run in one job of two hosts with two ranks each.
#include <malloc.h>
#include <mpi.h>

#include <array>
#include <thread>

#include "support/platform.hpp"

namespace anyccl::test {
namespace {

class Isolation : public testing::Test {
 protected:
  static void expect_sums(Communicator& comm, int value) {
    for (int call = 0; call < 5; ++call) {
      int sum = value + call;
      comm.all_reduce(std::span(&sum, 1));
      EXPECT_EQ(sum, (value + call) * comm.size());
    }
  }

  // Rank 0 acts on a communicator that the others have destroyed. A new one must then work as if nothing had happened.
  void expect_no_trace_of(const Options& options, const std::function<void(Communicator&)>& late_action) {
    std::optional<Communicator> old(std::in_place, options);
    world_.barrier();
    if (rank_ != 0) old.reset();
    world_.barrier();
    if (rank_ == 0) late_action(*old);
    old.reset();
    world_.barrier();

    Communicator fresh(options);
    int value = rank_ == 0 ? 222 : 0;
    if (rank_ == 0) fresh.send(std::span(&value, 1), 3);
    if (rank_ == 3) fresh.recv(std::span(&value, 1), 0);
    EXPECT_EQ(value, rank_ == 0 || rank_ == 3 ? 222 : 0);
    if (rank_ == 0) std::this_thread::sleep_for(20ms);
    expect_sums(fresh, 1);
  }

  static void send_unreceived(Communicator& comm) {
    const int value = 111;
    comm.send(std::span(&value, 1), 3);
  }

  // How much the heap grows while `round` runs 12 times.
  static int64_t growth_over(const std::function<void()>& round) {
    const auto in_use = [] { return static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd); };
    round();
    const int64_t before = in_use();
    for (int i = 0; i < 12; ++i) round();
    return in_use() - before;
  }

  Communicator world_;
  int rank_ = world_.rank();
};

TEST_F(Isolation, AMessageDiesWithItsCommunicator) { expect_no_trace_of({}, send_unreceived); }

TEST_F(Isolation, AnAbortDiesWithItsCommunicator) {
  expect_no_trace_of({}, [](Communicator& comm) { comm.abort(); });
}

TEST_F(Isolation, NothingReachesWhatIsMadeFromTheProgramsOwnMpiCommunicator) {
  MPI_Comm own = MPI_COMM_WORLD;
  Options options;
  options.mpi_comm = static_cast<const void*>(&own);
  expect_no_trace_of(options, send_unreceived);
  expect_no_trace_of(options, [](Communicator& comm) { comm.abort(); });

  MPI_Comm_dup(MPI_COMM_WORLD, &own);
  MPI_Barrier(own);
  int found = 0;
  MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, own, &found, MPI_STATUS_IGNORE);
  EXPECT_EQ(found, 0);
  MPI_Comm_free(&own);
}

TEST_F(Isolation, CreationsAreMatchedByTheirIds) {
  const auto create_and_use = [](const char* id, int value) {
    Options options;
    options.id = id;
    Communicator comm(options);
    expect_sums(comm, value);
  };
  // The ranks of one host begin the two in the other order, and rank 3 even makes one after the other.
  const auto first = [&] { rank_ < 2 ? create_and_use("a", 10) : create_and_use("b", 2000); };
  const auto second = [&] { rank_ < 2 ? create_and_use("b", 2000) : create_and_use("a", 10); };
  std::jthread thread(first);
  if (rank_ == 3) thread.join();
  std::this_thread::sleep_for(20ms);
  second();
}

TEST_F(Isolation, ThreadsSplitAtTheSameTime) {
  const auto split_and_use = [](Communicator parent, int value) {
    for (int round = 0; round < 10; ++round) {
      Communicator child = *parent.split(0);
      expect_sums(child, value);
    }
  };
  Communicator left = *world_.split(0);
  Communicator right = *world_.split(0);
  const std::jthread thread(split_and_use, std::move(left), 10);
  split_and_use(std::move(right), 2000);
}

TEST_F(Isolation, ALateReceiverIsNotGivenWhatTheSenderWroteAfterItGaveUp) {
  // MPI may read a buffer for as long as the process lives.
  static std::array<int, 1 << 20> data;
  data.fill(rank_ == 0 ? 1 : 0);
  Communicator comm = *world_.split(0);
  world_.barrier();
  if (rank_ == 0) {
    comm.set_timeout(0.05);
    EXPECT_THAT(error_of([&] { comm.send(data, 3); }), fails_with(ANYCCL_TIMEOUT));
    data.fill(2);
  }
  world_.barrier();
  if (rank_ == 3) {
    EXPECT_THAT(error_of([&] { comm.recv(data, 0); }), fails_with(ANYCCL_TIMEOUT, {"rank 0"}));
  }
  world_.barrier();
}

TEST_F(Isolation, ACallFromTheInterruptHookLeavesTheWaitingOneAlone) {
  const auto exchange = [&](Communicator& comm, size_t count) {
    const std::vector<size_t> counts(4, count);
    const std::vector<int> in(4 * count, rank_);
    std::vector<int> out(4 * count, -1);
    comm.all_to_all_v(in, counts, {}, out, counts, {});
    for (size_t i = 0; i < out.size(); ++i) EXPECT_EQ(out[i], static_cast<int>(i / count));
  };
  WhileWaiting while_waiting;
  Communicator outer(while_waiting.hooked());
  // The others come to the outer call only after the inner one, which rank 0 makes from its hook.
  if (rank_ == 0) while_waiting.run([&] { exchange(world_, 7); });
  if (rank_ != 0) exchange(world_, 7);
  exchange(outer, 3);
}

// Each communicator has 8 MiB of scratch memory.
TEST_F(Isolation, AnIdleAbortLeaksNothing) {
  const auto round = [&] {
    Communicator comm = *world_.split(0);
    world_.barrier();
    comm.abort();
  };
  EXPECT_LT(growth_over(round), 4 << 20);
}

TEST_F(Isolation, SendsThatNobodyReceivesLeakNothing) {
  const std::vector<char> data(200);
  const auto round = [&] {
    Communicator comm = *world_.split(0);
    for (int message = 0; message < 100 && rank_ == 2; ++message) comm.send(data, 0);
    world_.barrier();
  };
  EXPECT_LT(growth_over(round), 1 << 20);
}

TEST_F(Isolation, AnAbortDuringACallLeaksNothing) {
  std::vector<int> data(8000);
  const auto round = [&] {
    {
      Communicator comm = *world_.split(0);
      world_.barrier();
      if (rank_ == 2) {
        std::this_thread::sleep_for(10ms);
        comm.abort();
      }
      EXPECT_THAT(error_of([&] { comm.all_reduce(data); }), fails_with(ANYCCL_ABORTED));
      world_.barrier();
    }
    world_.barrier();
  };
  // The memory of the last round may still be waiting for its messages to end.
  EXPECT_LT(growth_over(round), 20 << 20);
}

}  // namespace
}  // namespace anyccl::test
