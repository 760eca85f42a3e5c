// GPU ranks under mpirun, whose hosts compare their calls over MPI. tests/across-hosts starts each test as a job of two
// hosts with two ranks each, as it does for faults_test.cpp.
#include <mpi.h>

#include <csignal>
#include <thread>

#include "runtime/mpi/expect_fault.hpp"
#include "support/platform.hpp"

namespace anyccl::test {
namespace {

class GpuHosts : public testing::Test {
 protected:
  void synchronise() {
    comm_.barrier();
    comm_.wait();
  }
  // The verdict may come after the calls have finished.
  void expect_fault(const std::function<void()>& calls, const testing::Matcher<const Error&>& expected) {
    expect_fault_and_stay(rank_, expected, [&] {
      synchronise();
      calls();
      comm_.wait();
      eventually([&] { return anyccl_comm_known_fault(comm_.get()) != ANYCCL_OK; });
      check(anyccl_comm_known_fault(comm_.get()));
    });
  }

  Communicator comm_{platform_named("nccl").set_up(0)};
  int rank_ = comm_.rank();
};

TEST_F(GpuHosts, DisagreeInACallThatTheLibraryFinishes) {
  const auto buffer = comm_.alloc<float>(8);
  expect_fault(
      [&] {
        comm_.all_reduce(buffer, rank_ < 2 ? ANYCCL_SUM : ANYCCL_MAX);
        std::this_thread::sleep_for(600ms);
        // The hosts then exchange more calls than MPI sends in one piece.
        for (int call = 0; call < 4000; ++call) comm_.barrier();
      },
      fails_with(ANYCCL_MISMATCH, {"called all_reduce(count=8, dtype=float32, op=sum) but rank", "op=max)"}));
}

// Rank 0 keeps the first replica of the channel, which these two tests take away.
TEST_F(GpuHosts, RankZeroIsKilled) {
  expect_fault(
      [&] {
        std::this_thread::sleep_for(700ms);
        if (rank_ == 0) raise(SIGKILL);
        synchronise();
      },
      fails_with(ANYCCL_PEER_LOST, {"lost rank 0", "on host-1) exited or was killed"}));
}

TEST_F(GpuHosts, RankZeroIsStopped) {
  comm_.set_timeout(9);
  expect_fault(
      [&] {
        std::this_thread::sleep_for(700ms);
        if (rank_ == 0) raise(SIGSTOP);
        synchronise();
      },
      fails_with(ANYCCL_TIMEOUT, {"waiting for rank 0", "on host-1, stopped)", "last called #1 barrier"}));
}

void run_for_a_few_reports(Communicator& comm) {
  for (int step = 0; step < 25; ++step, std::this_thread::sleep_for(100ms)) expect_working(comm, 4);
}

TEST(UnderMpi, GpuRanksOutliveTheProgramsMpi) {
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  Communicator comm(platform_named("nccl").set_up(0));
  // The program's own calls go on beside those of anyccl's threads.
  for (int step = 0; step < 200; ++step, std::this_thread::sleep_for(5ms)) MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
  testing::internal::CaptureStderr();
  run_for_a_few_reports(comm);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST(UnderMpi, GpuRanksSayThatMpiAllowsNoThreads) {
  MPI_Init(nullptr, nullptr);
  {
    testing::internal::CaptureStderr();
    Communicator comm(platform_named("nccl").set_up(0));
    run_for_a_few_reports(comm);
    const std::string said = testing::internal::GetCapturedStderr();
    EXPECT_EQ(said.find("MPI_THREAD_MULTIPLE") != std::string::npos, comm.rank() == 0) << said;
  }
  MPI_Finalize();
}

}  // namespace
}  // namespace anyccl::test
