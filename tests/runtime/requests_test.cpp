#include "anyccl/requests.h"

#include <algorithm>
#include <array>
#include <future>
#include <random>
#include <thread>

#include "support/platform.hpp"

namespace anyccl::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using Posted = std::unique_ptr<anyccl_request, decltype(&anyccl_request_destroy)>;

anyccl_call in_place(anyccl_collective collective, std::span<int> data, int peer = 0) {
  anyccl_call call = ANYCCL_CALL_INIT;
  call.collective = collective;
  call.dtype = ANYCCL_I32;
  call.in = call.out = data.data();
  call.count = data.size();
  call.peer = peer;
  return call;
}

Posted post_call(Communicator& comm, const anyccl_call& call) {
  anyccl_request* request = nullptr;
  check(anyccl_post(comm.get(), &call, &request));
  return {request, anyccl_request_destroy};
}

Posted post_sum(Communicator& comm, std::span<int> data) { return post_call(comm, in_place(ANYCCL_ALL_REDUCE, data)); }

anyccl_status wait_for(const Posted& request) { return anyccl_request_wait(request.get(), nullptr); }

bool has_finished(const Posted& request) {
  int done = 0;
  check(anyccl_request_test(request.get(), &done));
  return done != 0;
}

void call_function(void* function) { (*static_cast<std::function<void()>*>(function))(); }

TEST(Requests, KeepTheOrderOfPostingWhoeverRunsThem) {
  for (const char* name : {"shm", "shm_threads"}) {
    platform_named(name).run(3, [](Communicator& comm) {
      std::mt19937 random(static_cast<unsigned>(comm.rank()));
      std::vector<std::vector<int>> buffers;
      std::vector<Posted> requests;
      for (int i = 0; i < 60; ++i) {
        // The counts differ, so calls that changed places would be a mismatch.
        std::vector<int>& data = buffers.emplace_back(i % 20 == 7 ? 300'000 : i + 1, i);
        const size_t way = random() % 5;
        if (way == 0) {
          comm.all_reduce(data, data);
          continue;
        }
        requests.push_back(post_sum(comm, data));
        if (way == 1) check(wait_for(requests[random() % requests.size()]));
        if (way == 2) has_finished(requests.back());
      }
      check(anyccl_comm_flush(comm.get(), 0));
      for (const Posted& request : requests) EXPECT_TRUE(has_finished(request));
      for (size_t i = 0; i < buffers.size(); ++i) EXPECT_THAT(buffers[i], Each(3 * static_cast<int>(i)));
    });
  }
}

TEST(Requests, FinishWhileTheirRankDoesSomethingElse) {
  platform_named("shm").run(2, [](Communicator& comm) {
    Mailbox signals(comm);
    std::array<int, 3> all = {1, 1, 1};
    std::array<int, 0> none = {};
    anyccl_call call = in_place(ANYCCL_ALL_GATHER_V, all);
    call.in = &all[static_cast<size_t>(comm.rank())];
    all[static_cast<size_t>(comm.rank())] = 10 + comm.rank();
    std::array<size_t, 2> counts = {1, 2};
    call.recv_counts = counts.data();
    const Posted request = post_call(comm, call);
    counts = {};  // The list is needed only while the call is posted.
    if (comm.rank() == 0) signals.wait(signals.recv(none, 1));
    check(wait_for(request));
    if (comm.rank() == 1) signals.wait(signals.send(none, 0));
    EXPECT_THAT(all, ElementsAre(10, 11, 1));
  });
}

TEST(Requests, ACallbacksCallsHaveTheSamePlaceWhetherOrNotItsRequestHadFinished) {
  platform_named("shm").run(2, [](Communicator& comm) {
    Mailbox signals(comm);
    std::array<int, 0> none = {};
    std::array<std::vector<int>, 5> data = {{{1}, {1, 1}, {1, 1, 1}, {1, 1, 1, 1}, {1, 1, 1, 1, 1}}};
    if (comm.rank() == 1) signals.wait(signals.recv(none, 0));
    const Posted first = post_sum(comm, data[0]);
    const Posted second = post_sum(comm, data[1]);
    if (comm.rank() == 1) check(wait_for(first));
    std::function<void()> callback = [&] {
      const Posted inner = post_sum(comm, data[2]);
      comm.all_reduce(data[3], data[3]);
      EXPECT_TRUE(has_finished(inner));
    };
    check(anyccl_request_set_callback(first.get(), call_function, &callback));
    EXPECT_EQ(anyccl_request_set_callback(first.get(), call_function, &callback), ANYCCL_INVALID_ARGUMENT);
    const Posted last = post_sum(comm, data[4]);
    if (comm.rank() == 0) signals.wait(signals.send(none, 1));
    check(wait_for(last));
    for (const std::vector<int>& sums : data) EXPECT_THAT(sums, Each(2));
  });
}

TEST(Requests, CallbacksMakeTheirCallsInTheOrderInWhichTheyWereSet) {
  platform_named("shm").run(2, [](Communicator& comm) {
    Mailbox signals(comm);
    std::array<int, 0> none = {};
    std::array<size_t, 3> order = {0, 1, 2};
    do {
      // Rank 0 sets its callbacks before any request has finished, and rank 1 after all have.
      std::array<std::array<int, 1>, 3> unused = {};
      std::vector<Posted> requests;
      if (comm.rank() == 1) signals.wait(signals.recv(none, 0));
      requests.reserve(unused.size());
      for (auto& data : unused) requests.push_back(post_sum(comm, data));
      if (comm.rank() == 1) check(wait_for(requests.back()));
      std::array<std::function<void()>, 3> callbacks;
      std::vector<size_t> ran;
      for (const size_t index : order) {
        callbacks[index] = [&, index] {
          comm.barrier();
          ran.push_back(index);
        };
        check(anyccl_request_set_callback(requests[index].get(), call_function, &callbacks[index]));
      }
      if (comm.rank() == 0) signals.wait(signals.send(none, 1));
      check(anyccl_comm_flush(comm.get(), 0));
      EXPECT_THAT(ran, testing::ElementsAreArray(order));
    } while (std::ranges::next_permutation(order).found);
  });
}

TEST(Requests, AFunctionRunsInItsTurnAndAlsoAfterAFault) {
  platform_named("shm").run(2, [](Communicator& comm) {
    std::array value = {1};
    int runs = 0;
    std::function<void()> twice = [&] {
      ++runs;
      for (int i = 0; i < 2; ++i) anyccl_all_reduce(comm.get(), &value, &value, 1, ANYCCL_I32, ANYCCL_PROD, nullptr);
    };
    const auto post_twice = [&] {
      anyccl_request* request = nullptr;
      check(anyccl_post_function(comm.get(), call_function, &twice, &request));
      return Posted(request, anyccl_request_destroy);
    };
    const Posted sum = post_sum(comm, value);
    check(wait_for(post_twice()));
    EXPECT_EQ(value[0], 16);

    std::vector<int> unequal(static_cast<size_t>(comm.rank()) + 1);
    const Posted mismatch = post_sum(comm, unequal);
    const Posted after = post_twice();
    EXPECT_EQ(anyccl_comm_flush(comm.get(), 0), ANYCCL_MISMATCH);
    EXPECT_EQ(wait_for(after), ANYCCL_MISMATCH);
    EXPECT_EQ(wait_for(mismatch), ANYCCL_MISMATCH);
    EXPECT_THAT(anyccl_last_error(), HasSubstr("rank 1 called all_reduce(count=2"));
    EXPECT_EQ(runs, 2);
  });
}

TEST(Requests, EndByTheDeadlineByAFlushOrWithTheirCommunicator) {
  run_ranks(2, [](int rank) {
    Communicator world;
    for (const std::string ending : {"timed out", "gave up its unfinished calls", "destroyed its communicator"}) {
      std::optional<Communicator> comm = world.split(0, 0);
      ASSERT_TRUE(comm);
      world.barrier();
      if (rank == 0) {
        std::array value = {1};
        if (ending == "timed out") comm->set_timeout(0.05);
        const Posted request = post_sum(*comm, value);
        if (ending.starts_with("gave up")) {
          EXPECT_EQ(anyccl_comm_flush(comm->get(), 0.05), ANYCCL_ABORTED);
        }
        if (ending.starts_with("destroyed")) comm.reset();
        while (!has_finished(request)) std::this_thread::yield();
        EXPECT_NE(wait_for(request), ANYCCL_OK);
        EXPECT_THAT(anyccl_last_error(), HasSubstr(ending));
      }
      world.barrier();
    }
  });
}

TEST(Requests, TheLockLetsThreadsShareACommunicator) {
  platform_named("shm").run(2, [](Communicator& comm) {
    const auto reduce_often = [&] {
      for (int i = 0; i < 200; ++i) {
        std::array value = {1};
        if (i % 3 == 0) {
          check(wait_for(post_sum(comm, value)));
        } else {
          check(anyccl_comm_lock(comm.get()));
          comm.all_reduce(value, value);
          check(anyccl_comm_unlock(comm.get()));
        }
        EXPECT_EQ(value[0], 2);
      }
    };
    std::future<void> other = std::async(std::launch::async, reduce_often);
    reduce_often();
    other.get();
  });
}

TEST(Requests, MisuseIsRefusedAndHarmsNothing) {
  platform_named("shm").run(1, [](Communicator& comm) {
    std::array value = {1};
    anyccl_request* request = nullptr;
    anyccl_call call = in_place(ANYCCL_BROADCAST, value);
    call.root = 1;
    EXPECT_EQ(anyccl_post(comm.get(), &call, &request), ANYCCL_INVALID_ARGUMENT);
    call = in_place(ANYCCL_SEND, value);
    EXPECT_EQ(anyccl_post(comm.get(), &call, &request), ANYCCL_INVALID_ARGUMENT);
    EXPECT_EQ(anyccl_post(comm.get(), nullptr, &request), ANYCCL_INVALID_ARGUMENT);
    EXPECT_EQ(anyccl_request_wait(nullptr, nullptr), ANYCCL_INVALID_ARGUMENT);
    EXPECT_EQ(anyccl_comm_flush(comm.get(), -1), ANYCCL_INVALID_ARGUMENT);
    EXPECT_EQ(anyccl_comm_unlock(comm.get()), ANYCCL_INVALID_ARGUMENT);
    check(anyccl_group_start());
    call = in_place(ANYCCL_ALL_REDUCE, value);
    EXPECT_EQ(anyccl_post(comm.get(), &call, &request), ANYCCL_INVALID_ARGUMENT);
    check(anyccl_group_end());
    EXPECT_EQ(request, nullptr);

    check(anyccl_comm_lock(comm.get()));
    const Posted posted = post_sum(comm, value);
    EXPECT_EQ(anyccl_comm_lock(comm.get()), ANYCCL_INVALID_ARGUMENT);
    EXPECT_EQ(wait_for(posted), ANYCCL_INVALID_ARGUMENT);
    EXPECT_EQ(anyccl_comm_destroy(comm.get()), ANYCCL_INVALID_ARGUMENT);
    check(anyccl_comm_unlock(comm.get()));
    EXPECT_EQ(wait_for(posted), ANYCCL_OK);
  });
}

TEST(Requests, OfAMailboxNameTheSenderAndOutliveIt) {
  platform_named("shm").run(2, [](Communicator& comm) {
    auto mailbox = std::make_unique<Mailbox>(comm);
    std::array value = {comm.rank()};
    const auto post_message = [&](anyccl_collective kind, int peer, int tag) {
      const anyccl_call call = in_place(kind, value, peer);
      anyccl_request* request = nullptr;
      check(anyccl_mailbox_post(mailbox->get(), &call, tag, &request));
      return Posted(request, anyccl_request_destroy);
    };
    EXPECT_THROW(post_message(ANYCCL_ALL_REDUCE, 0, 0), Error);
    const Posted never = post_message(ANYCCL_RECV, 1 - comm.rank(), 9);
    const Posted message =
        comm.rank() == 1 ? post_message(ANYCCL_SEND, 0, 5) : post_message(ANYCCL_RECV, ANYCCL_ANY_RANK, 5);
    check(wait_for(message));
    EXPECT_FALSE(has_finished(never));
    EXPECT_EQ(anyccl_request_set_callback(never.get(), call_function, nullptr), ANYCCL_UNSUPPORTED);
    comm.barrier();
    mailbox.reset();
    int peer = -1;
    check(anyccl_request_wait(message.get(), &peer));
    EXPECT_EQ(peer, 1 - comm.rank());
    EXPECT_EQ(value[0], 1);
    EXPECT_EQ(wait_for(never), ANYCCL_ABORTED);
  });
}

}  // namespace
}  // namespace anyccl::test
