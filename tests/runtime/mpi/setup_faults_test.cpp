// Mismatches and failures of set-up calls reach all hosts. These run in one job of two hosts with two ranks each. The
// deadline is far away, so an error of the right kind has not waited for it.
#include <csignal>
#include <cstdlib>
#include <thread>

#include "support/platform.hpp"

namespace anyccl::test {
namespace {

class SetupFaults : public testing::Test {
 protected:
  // A rank that destroyed its communicator early would be reported as lost.
  void TearDown() override { world_.barrier(); }

  void run_norm(size_t columns, float epsilon) {
    std::vector<float> in(32);
    std::vector<float> residual(32);
    std::vector<float> out(32);
    const std::vector<float> weight(columns);
    comm_.all_reduce_rms_norm(in, residual, weight, out, epsilon);
  }

  // The error of `action`, which one rank runs without being able to open a descriptor.
  Error error_without_descriptors(int victim, const std::function<void()>& action) const {
    std::optional<OutOfDescriptors> shortage;
    if (rank_ == victim) shortage.emplace();
    return error_of(action);
  }

  Communicator world_;
  int rank_ = world_.rank();
  Communicator comm_ = [&] {
    Communicator comm = *world_.split(0);
    // Every pair of ranks exchanges data, so that MPI has made all its connections.
    std::vector<int> in(4);
    std::vector<int> out(4);
    world_.all_to_all(in, out);
    world_.barrier();
    return comm;
  }();
};

TEST_F(SetupFaults, HostsDisagreeOnTheShapeOfANorm) {
  EXPECT_THAT(error_of([&] { run_norm(rank_ < 2 ? 8 : 16, 0.5F); }),
              fails_with(ANYCCL_MISMATCH, {"all_reduce_rms_norm(rows=4, columns=8", "rows=2, columns=16"}));
}

TEST_F(SetupFaults, HostsDisagreeOnTheEpsilonOfANorm) {
  EXPECT_THAT(error_of([&] { run_norm(8, rank_ < 2 ? 0.5F : 0.25F); }),
              fails_with(ANYCCL_MISMATCH, {"epsilon=0.5", "epsilon=0.25"}));
}

TEST_F(SetupFaults, OneHostSplitsWhileTheOtherGathers) {
  std::vector<uint8_t> in(24);
  std::vector<uint8_t> out(4 * in.size());
  const auto call = [&] {
    if (rank_ < 2) comm_.split(0);
    if (rank_ >= 2) comm_.all_gather(in, out);
  };
  EXPECT_THAT(error_of(call), fails_with(ANYCCL_MISMATCH, {"called comm_split()", "called all_gather(count=24"}));
}

TEST_F(SetupFaults, AnAbortEndsASplit) {
  if (rank_ == 3) {
    std::this_thread::sleep_for(20ms);
    comm_.abort();
  }
  EXPECT_THAT(error_of([&] { comm_.split(rank_ % 2); }), fails_with(ANYCCL_ABORTED, {"rank 3"}));
}

TEST_F(SetupFaults, ALocalFailureEndsASplit) {
  EXPECT_THAT(error_without_descriptors(3, [&] { comm_.split(0); }),
              fails_with(ANYCCL_SYSTEM_ERROR, {"Too many open files"}));
}

TEST_F(SetupFaults, ALocalFailureEndsACreation) {
  EXPECT_THAT(error_without_descriptors(3, [] { Communicator(); }),
              fails_with(ANYCCL_SYSTEM_ERROR, {"Too many open files"}));
}

TEST_F(SetupFaults, OneRanksBadSettingEndsACreation) {
  if (rank_ == 3) setenv("ANYCCL_SHM_TUNING", "nonsense", 1);
  EXPECT_THAT(error_of([] { Communicator(); }), fails_with(ANYCCL_INVALID_ARGUMENT, {"ANYCCL_SHM_TUNING"}));
  unsetenv("ANYCCL_SHM_TUNING");
}

TEST_F(SetupFaults, OneRanksBadDeviceEndsACreationThatAsksForMpi) {
  Options options;
  options.backend = "mpi";
  if (rank_ == 3) options.device = "nonsense";
  EXPECT_THAT(error_of([&] { Communicator{options}; }), fails_with(ANYCCL_INVALID_ARGUMENT, {"nonsense"}));
  Communicator().barrier();
}

TEST_F(SetupFaults, AnAbortShowsInTheStatusOnAllHosts) {
  if (rank_ == 0) comm_.abort();
  const auto has_fault = [&] {
    return (rank_ == 3 ? anyccl_wait(comm_.get(), nullptr) : anyccl_comm_status(comm_.get())) == ANYCCL_ABORTED;
  };
  EXPECT_TRUE(eventually(has_fault));
}

// Rank 0 waits for the other host, and so is inside MPI most of the time. No rank of its host is in the aborted call.
TEST_F(SetupFaults, AnAbortFromASignalHandlerReachesAllHosts) {
  static anyccl_comm* side = nullptr;
  std::signal(SIGUSR1, [](int) { anyccl_comm_abort(side); });
  for (int round = 0; round < 8; ++round) {
    Communicator child = *world_.split(0);
    side = child.get();
    world_.barrier();
    std::jthread sender;
    if (rank_ == 0) {
      sender = std::jthread([waiter = pthread_self()] {
        std::this_thread::sleep_for(20ms);
        pthread_kill(waiter, SIGUSR1);
      });
    }
    if (rank_ >= 2) {
      EXPECT_THAT(error_of([&] { child.barrier(); }), fails_with(ANYCCL_ABORTED, {"rank 0"}));
    }
    world_.barrier();
  }
}

TEST_F(SetupFaults, AnInterruptEndsACreationForWhichARankIsLate) {
  Options options;
  if (rank_ == 0) options.interrupted = [](void*) { return 1; };
  // Rank 3 comes only when the others have given up.
  if (rank_ == 3) world_.barrier();
  EXPECT_THAT(error_of([&] { Communicator{options}; }), fails_with(ANYCCL_ABORTED, {"interrupted"}));
  if (rank_ != 3) world_.barrier();
  Communicator().barrier();
}

}  // namespace
}  // namespace anyccl::test
