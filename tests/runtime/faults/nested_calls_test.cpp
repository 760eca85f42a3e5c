// The interrupt hook makes a call while its thread is waiting in another. Python runs its signal handlers in that way.
#include <sys/time.h>

#include <algorithm>
#include <csignal>

#include "support/platform.hpp"

namespace anyccl::test {
namespace {

using Exchange = std::function<void(Communicator&, size_t)>;

std::vector<int> numbered_parts(size_t count) {
  std::vector<int> parts(2 * count, 1);
  std::fill_n(parts.begin(), count, 0);
  return parts;
}

void gather_unevenly(Communicator& comm, size_t count) {
  std::vector<int> out(2 * count, -1);
  const std::vector in(count, comm.rank());
  comm.all_gather_v(in, out, std::array{count, count});
  EXPECT_EQ(out, numbered_parts(count));
}

void gather_in_a_group(Communicator& comm, size_t count) {
  const std::vector in(count, comm.rank());
  std::vector<int> first(2 * count, -1);
  std::vector<int> second(2 * count, -1);
  const std::array counts = {count, count};
  group([&] {
    comm.all_gather(in, first);
    comm.all_gather_v(in, second, counts);
  });
  EXPECT_EQ(first, numbered_parts(count));
  EXPECT_EQ(second, numbered_parts(count));
}

// Rank 1 comes to the outer call only after the inner one, which rank 0 makes while it waits.
void expect_both_right(const Exchange& outer, const Exchange& inner) {
  run_ranks(2, [&](int rank) {
    WhileWaiting while_waiting;
    Communicator comm(while_waiting.hooked());
    Communicator side;
    const auto nested = [&] { inner(side, 7); };
    rank == 0 ? while_waiting.run(nested) : nested();
    outer(comm, 3);
  });
}

TEST(NestedCalls, OnAnotherCommunicatorLeaveTheWaitingOneAlone) {
  for (const auto outer : {gather_unevenly, gather_in_a_group}) {
    for (const auto inner : {gather_unevenly, gather_in_a_group}) expect_both_right(outer, inner);
  }
}

TEST(NestedCalls, OnTheSameCommunicatorAreRefused) {
  for (const auto outer : {gather_unevenly, gather_in_a_group}) {
    const Shared<std::atomic<bool>> refused;
    run_ranks(2, [&](int rank) {
      WhileWaiting while_waiting;
      Communicator comm(while_waiting.hooked());
      if (rank == 1) eventually([&] { return refused->load(); });
      if (rank == 0) {
        while_waiting.run([&] {
          for (const auto inner : {gather_unevenly, gather_in_a_group})
            EXPECT_THAT(error_of([&] { inner(comm, 7); }), fails_with(ANYCCL_INVALID_ARGUMENT, {"under way"}));
          EXPECT_EQ(anyccl_comm_destroy(comm.get()), ANYCCL_INVALID_ARGUMENT);
          *refused = true;
        });
      }
      outer(comm, 3);
    });
  }
}

void raise_alarm_soon() {
  const itimerval once = {.it_interval = {}, .it_value = {.tv_sec = 0, .tv_usec = 100}};
  setitimer(ITIMER_REAL, &once, nullptr);
}

// Rank 1 keeps freeing memory, so each call of rank 0's handler wants the tables that its thread is busy with.
TEST(NestedCalls, FromASignalHandlerDoNotWaitForTheirOwnThread) {
  static constexpr int kCalls = 2000;
  const Shared<std::atomic<int>> calls;
  run_ranks(2, [&](int rank) {
    Communicator comm;
    const Communicator own = *comm.split(rank);
    static anyccl_comm* const side = own.get();
    static std::atomic<int>& made = *calls;
    ASSERT_EQ(anyccl_barrier(side, nullptr), ANYCCL_OK);
    struct sigaction action = {};
    action.sa_handler = [](int) {
      if (anyccl_barrier(side, nullptr) != ANYCCL_OK) _exit(1);
      if (++made < kCalls) raise_alarm_soon();
    };
    sigaction(SIGALRM, &action, nullptr);
    if (rank == 0) raise_alarm_soon();
    while (made < kCalls) comm.alloc<char>(1);
  });
}

}  // namespace
}  // namespace anyccl::test
