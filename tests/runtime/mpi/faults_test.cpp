// Faults of the mpi back end. tests/across-hosts starts each as a job of two hosts with two ranks each, and looks for
// every survivor's line, since a job that ends in a fault has no useful exit status.
#include <csignal>
#include <thread>

#include "base/environment.hpp"
#include "base/text.hpp"
#include "runtime/mpi/expect_fault.hpp"
#include "support/platform.hpp"
#include "support/shell.hpp"

namespace anyccl::test {
namespace {

class AcrossHosts : public testing::Test {
 protected:
  AcrossHosts() { EXPECT_STREQ(comm_.backend(), "mpi"); }

  void expect_fault(const std::function<void()>& calls, const testing::Matcher<const Error&>& expected) {
    expect_fault_and_stay(rank_, expected, [&] {
      // One host may leave this barrier and fail while a rank of the other is still inside, so it may throw too.
      comm_.barrier();
      calls();
    });
  }

  Communicator comm_;
  int rank_ = comm_.rank();
  std::vector<float> data_ = std::vector<float>(1 << 22);
};

TEST_F(AcrossHosts, HostsDisagree) {
  const size_t count = comm_.rank() < 2 ? 8 : data_.size();
  expect_fault([&] { comm_.all_reduce(std::span(data_).first(count)); },
               fails_with(ANYCCL_MISMATCH, {"rank 0 called all_reduce(count=8", "rank 2 called"}));
}

TEST_F(AcrossHosts, OneRankDisagrees) {
  expect_fault([&] { comm_.rank() == 3 ? comm_.barrier() : comm_.broadcast(data_, 0); },
               fails_with(ANYCCL_MISMATCH, {"rank 3 called barrier()"}));
}

TEST_F(AcrossHosts, PartsDisagree) {
  const std::array<size_t, 4> sent = {2, 2, 2, 2};
  const std::array<size_t, 4> expected = {comm_.rank() == 3 ? 0U : 2U, 2, 2, 2};
  expect_fault([&] { comm_.all_to_all_v(std::span(data_).first(8), sent, {}, std::span(data_).last(8), expected, {}); },
               fails_with(ANYCCL_MISMATCH, {"send_counts[3]=2", "recv_counts[0]=0"}));
}

TEST_F(AcrossHosts, SendAndReceiveDisagree) {
  expect_fault(
      [&] {
        if (comm_.rank() == 0) comm_.send(std::span(data_).first(10), 3);
        if (comm_.rank() == 3) comm_.recv(std::span(data_).first(5), 0);
        comm_.barrier();
      },
      fails_with(ANYCCL_MISMATCH, {"send(count=10", "recv(count=5"}));
}

TEST_F(AcrossHosts, OneRankAborts) {
  expect_fault(
      [&] {
        if (comm_.rank() == 3) {
          std::this_thread::sleep_for(200ms);
          comm_.abort();
        }
        // Rank 2 shares rank 3's host but is in no call, so it cannot pass the fault on to the other host.
        if (comm_.rank() == 2) std::this_thread::sleep_for(7s);
        comm_.barrier();
      },
      fails_with(ANYCCL_ABORTED, {"rank 3"}));
}

TEST_F(AcrossHosts, OneRankIsKilled) {
  expect_fault(
      [&] {
        if (comm_.rank() == 3) raise(SIGKILL);
        comm_.barrier();
      },
      fails_with(ANYCCL_PEER_LOST, {"lost rank 3"}));
}

// Rank 3 dies inside the call, while rank 2 waits for the other host.
TEST_F(AcrossHosts, OneRankIsLateAndOneKilled) {
  expect_fault(
      [&] {
        if (comm_.rank() == 3) alarm(1);
        if (comm_.rank() == 0) eventually([&] { return anyccl_comm_status(comm_.get()) != ANYCCL_OK; });
        comm_.barrier();
      },
      fails_with(ANYCCL_PEER_LOST, {"lost rank 3"}));
}

TEST_F(AcrossHosts, OneRankExits) {
  expect_fault(
      [&] {
        if (comm_.rank() == 3) std::exit(0);
        comm_.barrier();
      },
      fails_with(ANYCCL_PEER_LOST, {"lost rank 3"}));
}

TEST_F(AcrossHosts, OneRankIsLate) {
  expect_fault(
      [&] {
        if (comm_.rank() == 3) std::this_thread::sleep_for(60s);
        comm_.all_reduce(data_);
      },
      fails_with(ANYCCL_TIMEOUT, {"waiting for rank 3"}));
}

TEST_F(AcrossHosts, TheLinkIsCut) {
  const std::jthread cutter([&] {
    std::this_thread::sleep_for(300ms);
    if (comm_.rank() == 0) shell("ip link set data down");
  });
  expect_fault(
      [&] {
        for (;;) {
          std::ranges::fill(data_, 1.0F);
          comm_.all_reduce(data_);
          ASSERT_EQ(std::ranges::count(data_, 4.0F), std::ssize(data_));
        }
      },
      fails_with(ANYCCL_TIMEOUT, {"another host or in the network"}));
}

}  // namespace
}  // namespace anyccl::test
