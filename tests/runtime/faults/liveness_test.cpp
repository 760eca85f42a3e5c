// Dead ranks are noticed, and ranks that are merely suspended are not blamed.
#include <sched.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "base/environment.hpp"
#include "support/platform.hpp"

namespace anyccl::test {
namespace {

TEST(Liveness, ALateRankDoesNotHideOneThatHasDiedInTheCall) {
  const std::vector<std::function<void(Communicator&)>> calls = {
      [](Communicator& comm) { comm.barrier(); }, [](Communicator& comm) { expect_working(comm, 3); },
      [](Communicator& comm) {
        const Buffer<int> data = comm.alloc<int>(1 << 20);
        comm.all_reduce(data);
      },
      [](Communicator& comm) { comm.split(0); }, [](Communicator& comm) { const SymmetricHeap heap(comm, 256); }};
  for (const auto& call : calls) {
    const auto body = [&](int rank) {
      WhileWaiting while_waiting;
      Communicator comm(while_waiting.hooked());
      if (rank == 1) pause();
      if (rank == 2) while_waiting.run([] { raise(SIGKILL); });
      EXPECT_THAT(error_of([&] { call(comm); }), fails_with(ANYCCL_PEER_LOST, {"lost rank 2"}));
    };
    run_ranks(3, body, {1, 2});
  }
}

TEST(Liveness, TheStatusNoticesADeadRankThatNoCallNeeds) {
  for (const Platform& platform : main_platforms()) {
    const auto body = [&](int rank) {
      Communicator comm(platform.set_up(rank));
      Communicator witness;
      if (rank == 1) raise(SIGKILL);
      EXPECT_THAT(error_of([&] { witness.barrier(); }), fails_with(ANYCCL_PEER_LOST));
      EXPECT_EQ(anyccl_comm_known_fault(comm.get()), ANYCCL_OK);
      EXPECT_TRUE(eventually([&] { return anyccl_comm_status(comm.get()) != ANYCCL_OK; }));
      EXPECT_THAT(error_of(anyccl_comm_known_fault(comm.get())), fails_with(ANYCCL_PEER_LOST, {"lost rank 1"}));
    };
    run_ranks(2, body, {1});
  }
}

TEST(Liveness, TheStatusDoesNotBlameRanksThatHaveFinished) {
  const auto body = [](int rank) {
    Communicator comm;
    Communicator witness;
    if (rank == 1) return;
    if (rank == 2) std::exit(0);
    EXPECT_THAT(error_of([&] { witness.barrier(); }), fails_with(ANYCCL_PEER_LOST));
    std::this_thread::sleep_for(300ms);
    EXPECT_EQ(anyccl_comm_status(comm.get()), ANYCCL_OK);
  };
  run_ranks(3, body, {2});
}

// Rank 0 waits in `call` while both ranks are stopped for longer than the deadline.
void suspend_during(const std::function<void(const Options&, const std::function<void()>& be_late)>& call) {
  const std::string job = unique_id();
  const Shared<std::atomic<int>> arrived;
  const Shared<std::atomic<bool>> resumed;
  Processes processes;
  std::array<pid_t, 2> pids{};
  for (const int rank : {0, 1}) {
    pids[static_cast<size_t>(rank)] = processes.start([&] {
      become_rank(job, rank, 2);
      Options options;
      options.timeout = 2;
      call(options, [&] {
        ++*arrived;
        if (rank == 1) eventually([&] { return resumed->load(); });
      });
    });
  }
  ASSERT_TRUE(eventually([&] { return *arrived == 2; }));
  std::this_thread::sleep_for(100ms);
  for (const pid_t pid : pids) kill(pid, SIGSTOP);
  std::this_thread::sleep_for(2200ms);
  for (const pid_t pid : pids) kill(pid, SIGCONT);
  std::this_thread::sleep_for(200ms);
  *resumed = true;
  processes.join_all();
}

TEST(Suspension, DoesNotCountAgainstACreation) {
  suspend_during([](const Options& options, const auto& be_late) {
    be_late();
    const Communicator comm(options);
  });
}

TEST(Suspension, DoesNotCountAgainstACollective) {
  suspend_during([](const Options& options, const auto& be_late) {
    Communicator comm(options);
    be_late();
    expect_working(comm, 2);
  });
}

TEST(Suspension, DoesNotCountAgainstAMessage) {
  suspend_during([](const Options& options, const auto& be_late) {
    Communicator comm(options);
    const Mailbox mailbox(comm);
    be_late();
    std::array data = {comm.rank()};
    mailbox.wait(comm.rank() == 0 ? mailbox.recv(data, 1) : mailbox.send(data, 0));
    EXPECT_EQ(data[0], 1);
  });
}

TEST(Suspension, DoesNotCountAgainstAShrink) {
  suspend_during([](const Options& options, const auto& be_late) {
    Communicator comm(options);
    be_late();
    EXPECT_EQ(comm.shrink().size(), 2);
  });
}

// Rank 1 is killed inside a send, and another process with other data at the same address gets its pid. This must be
// the first process of a pid namespace.
void receive_after_the_senders_pid_is_reused() {
  static std::array<int, 1 << 18> data;
  const std::string job = unique_id();
  const Shared<std::atomic<bool>> reused;
  Processes processes;
  const pid_t receiver = processes.start([&] {
    become_rank(job, 0, 2);
    Communicator comm;
    comm.recv(data, 1);
    eventually([&] { return reused->load(); });
    EXPECT_THAT(error_of([&] { comm.recv(data, 1); }), fails_with(ANYCCL_PEER_LOST, {"lost rank 1"}));
  });
  const pid_t sender = processes.start([&] {
    become_rank(job, 1, 2);
    WhileWaiting while_waiting;
    Communicator comm(while_waiting.hooked());
    comm.send(data, 0);
    while_waiting.run([] { _exit(0); });
    comm.send(data, 0);
  });
  processes.join(sender);
  std::ofstream("/proc/sys/kernel/ns_last_pid") << sender - 1;
  const pid_t stranger = processes.start([&] {
    data.fill(-1);
    *reused = true;
    pause();
  });
  EXPECT_EQ(stranger, sender);
  processes.join(receiver);
}

TEST(Liveness, AProcessThatHasGotADeadSendersPidSuppliesNoData) {
  const Shared<bool> has_namespaces;
  in_child([&] {
    *has_namespaces = unshare(CLONE_NEWPID) == 0 || unshare(CLONE_NEWUSER | CLONE_NEWPID) == 0;
    if (*has_namespaces) in_child(receive_after_the_senders_pid_is_reused);
    // No further process can be started in the namespace, and the leak checker would need one.
    _exit(HasFailure() ? 1 : 0);
  });
  if (!*has_namespaces && !base::environment("CI")) GTEST_SKIP() << "this user may not create a pid namespace";
  EXPECT_TRUE(*has_namespaces);
}

}  // namespace
}  // namespace anyccl::test
