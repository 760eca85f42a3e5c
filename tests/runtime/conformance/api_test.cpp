// The parts of the API beyond single collectives, on every kind of back end.
#include <numeric>
#include <thread>

#include "runtime/conformance/checker.hpp"

namespace anyccl::test {
namespace {

using testing::Each;
using testing::ElementsAre;

class Api : public testing::TestWithParam<Platform> {};

TEST_P(Api, BarrierWaitsForTheLastRank) {
  const Shared<std::atomic<int>> arrived;
  GetParam().run(3, [&](Communicator& comm) {
    for (int round = 1; round <= 6; ++round) {
      if (comm.rank() == round % 3) std::this_thread::sleep_for(10ms);
      ++*arrived;
      comm.barrier();
      comm.wait();
      EXPECT_GE(*arrived, 3 * round);
    }
  });
}

TEST_P(Api, MessagesArriveInOrderWhateverTheirSize) {
  GetParam().run(2, [](Communicator& comm) {
    for (int i = 0; i < 40; ++i) {
      const std::vector<int> message(std::array<size_t, 5>{0, 1, 100, 9000, 300'000}[static_cast<size_t>(i) % 5], i);
      const Buffer<int> buffer = upload(comm, comm.rank() == 0 ? message : std::vector<int>(message.size()));
      comm.rank() == 0 ? comm.send(buffer, 1) : comm.recv(buffer, 0);
      EXPECT_EQ(download(comm, buffer), message);
    }
  });
}

TEST_P(Api, NestedGroupsMixCollectivesAndTransfers) {
  GetParam().run(3, [](Communicator& comm) {
    constexpr size_t kLong = 400'000;
    const int next = (comm.rank() + 1) % 3;
    const int previous = (comm.rank() + 2) % 3;
    const auto sum = upload(comm, std::vector{comm.rank()});
    const auto largest = upload(comm, std::vector{comm.rank()});
    const auto first_out = upload(comm, std::vector(kLong, comm.rank()));
    const auto second_out = upload(comm, std::vector(kLong, comm.rank() + 10));
    const auto first_in = comm.alloc<int>(kLong);
    const auto second_in = comm.alloc<int>(kLong);
    group([&] {
      comm.recv(first_in, previous);
      comm.all_reduce(sum);
      group([&] {
        comm.recv(second_in, previous);
        comm.send(first_out, next);
      });
      comm.all_reduce(largest, ANYCCL_MAX);
      comm.send(second_out, next);
    });
    EXPECT_THAT(download(comm, sum), ElementsAre(3));
    EXPECT_THAT(download(comm, largest), ElementsAre(2));
    EXPECT_THAT(download(comm, first_in), Each(previous));
    EXPECT_THAT(download(comm, second_in), Each(previous + 10));
  });
}

TEST_P(Api, AGroupKeepsItsOwnCopyOfTheCounts) {
  GetParam().run(2, [](Communicator& comm) {
    const auto in = upload(comm, std::vector(static_cast<size_t>(comm.rank()) + 1, comm.rank()));
    const auto out = comm.alloc<int>(3);
    group([&] {
      std::vector<size_t> counts = {1, 2};
      comm.all_gather_v(in, out, counts);
      counts = {9, 9};
    });
    EXPECT_THAT(download(comm, out), ElementsAre(0, 1, 1));
  });
}

TEST_P(Api, SplitOrdersByKeyAndLeavesTheParentWorking) {
  GetParam().run(4, [](Communicator& comm) {
    std::optional<Communicator> part = comm.split(comm.rank() == 1 ? ANYCCL_NO_COLOR : 7, -comm.rank());
    ASSERT_EQ(part.has_value(), comm.rank() != 1);
    if (part) {
      const auto own = upload(comm, std::vector{comm.rank()});
      const auto all = part->alloc<int>(3);
      part->all_gather(own, all);
      EXPECT_THAT(download(*part, all), ElementsAre(3, 2, 0));
      Checker(GetParam(), *part).run({ANYCCL_ALL_REDUCE, ANYCCL_I64, ANYCCL_SUM, 20'000});
    }
    std::optional<Communicator> pair = comm.split(comm.rank() / 2);
    ASSERT_TRUE(pair.has_value());
    EXPECT_EQ(pair.value().rank(), comm.rank() % 2);
    const auto across = upload(comm, std::vector{comm.rank()});
    const auto within = upload(comm, std::vector{comm.rank()});
    pair.value().all_reduce(within);
    comm.all_reduce(across);
    EXPECT_THAT(download(comm, across), ElementsAre(6));
    EXPECT_THAT(download(comm, within), ElementsAre(comm.rank() < 2 ? 1 : 5));
  });
}

TEST_P(Api, BuffersAndChildrenOutliveTheirCommunicator) {
  run_ranks(2, [](int rank) {
    std::optional<Communicator> parent(std::in_place, GetParam().set_up(rank));
    const auto buffer = upload(*parent, std::vector(50'000, rank + 1));
    Communicator child = parent->split(0).value();
    parent.reset();
    child.all_reduce(buffer);
    EXPECT_THAT(download(child, buffer), Each(3));
  });
}

TEST_P(Api, BadArgumentsAreRefusedAndTouchNothing) {
  GetParam().run(2, [](Communicator& comm) {
    std::vector<float> values(64);
    std::iota(values.begin(), values.end(), 1.0F);
    const auto buffer = upload(comm, values);
    float* const a = buffer.data();
    float* const b = a + 32;
    anyccl_comm* const c = comm.get();
    const auto refused = [](anyccl_status status, const std::string& phrase) {
      EXPECT_THAT(error_of(status), fails_with(ANYCCL_INVALID_ARGUMENT, {phrase}));
    };
    refused(anyccl_all_reduce(nullptr, a, b, 4, ANYCCL_F32, ANYCCL_SUM, nullptr), "all_reduce: `comm` is null");
    refused(anyccl_all_reduce(c, nullptr, b, 4, ANYCCL_F32, ANYCCL_SUM, nullptr), "`in` is null");
    refused(anyccl_all_gather(c, a, nullptr, 4, ANYCCL_F32, nullptr), "all_gather: `out` is null");
    refused(anyccl_all_reduce(c, a, a + 1, 4, ANYCCL_F32, ANYCCL_SUM, nullptr), "in place needs in == out");
    refused(anyccl_all_gather(c, a + 4 * (1L - comm.rank()), a, 4, ANYCCL_F32, nullptr), "in == out + rank * count");
    refused(anyccl_reduce_scatter(c, a, a + 1, 4, ANYCCL_F32, ANYCCL_SUM, nullptr), "out == in + rank * count");
    refused(anyccl_all_to_all(c, a, a, 4, ANYCCL_F32, nullptr), "cannot run in place");
    refused(anyccl_broadcast(c, a, b, 4, ANYCCL_F32, 2, nullptr), "root 2 is not a rank of this communicator (0 to 1)");
    refused(anyccl_gather(c, a, b, 4, ANYCCL_F32, -1, nullptr), "root -1");
    refused(anyccl_send(c, a, 4, ANYCCL_F32, 5, nullptr), "peer 5");
    refused(anyccl_recv(c, a, 4, ANYCCL_F32, comm.rank(), nullptr), "this rank itself");
    refused(anyccl_all_reduce(c, a, b, SIZE_MAX / 2, ANYCCL_F32, ANYCCL_SUM, nullptr), "overflows");
    refused(anyccl_gather(c, a, b, SIZE_MAX / 12, ANYCCL_F32, 0, nullptr), "overflows");
    refused(anyccl_all_reduce(c, a, b, 4, static_cast<anyccl_dtype>(12), ANYCCL_SUM, nullptr),
            "12 is not an anyccl_dtype");
    refused(anyccl_all_reduce(c, a, b, 4, ANYCCL_F32, static_cast<anyccl_op>(-1), nullptr), "-1 is not an anyccl_op");

    const std::array<size_t, 2> even = {4, 4};
    const std::array<size_t, 2> shorter = {3, 3};
    const std::array<size_t, 2> overlapping = {2, 0};
    const std::array<size_t, 2> huge = {SIZE_MAX / 9, SIZE_MAX / 9};
    refused(anyccl_all_gather_v(c, a, b, nullptr, nullptr, ANYCCL_F32, nullptr), "`counts` is null");
    refused(anyccl_all_gather_v(c, a, b, even.data(), overlapping.data(), ANYCCL_F32, nullptr), "overlap in `out`");
    refused(anyccl_all_gather_v(c, a, b, huge.data(), nullptr, ANYCCL_F32, nullptr), "overflows");
    refused(anyccl_all_to_all_v(c, a, even.data(), nullptr, a + 4, even.data(), nullptr, ANYCCL_F32, nullptr),
            "in place");
    refused(anyccl_all_to_all_v(c, a, even.data(), nullptr, b, shorter.data(), nullptr, ANYCCL_F32, nullptr),
            "own part");
    refused(anyccl_free(b), "did not come from anyccl_alloc");
    EXPECT_THAT(error_of([&] { comm.alloc<char>(size_t{1} << 50); }), fails_with(ANYCCL_OUT_OF_MEMORY));
    if (GetParam().on_gpu()) {
      refused(anyccl_all_reduce(c, values.data(), b, 4, ANYCCL_F32, ANYCCL_SUM, nullptr), "`in` is not GPU memory");
      refused(anyccl_recv(c, values.data(), 4, ANYCCL_F32, 0, nullptr), "`out` is not GPU memory");
      refused(anyccl_all_reduce(c, reinterpret_cast<char*>(a) + 1, b, 4, ANYCCL_F32, ANYCCL_SUM, nullptr),
              "not aligned");
    }
    EXPECT_EQ(download(comm, buffer), values);
    Checker(GetParam(), comm).run({ANYCCL_ALL_REDUCE, ANYCCL_I32, ANYCCL_SUM, 5});
  });
}

TEST_P(Api, ARefusedCallOrAnExceptionCancelsItsWholeGroup) {
  GetParam().run(2, [](Communicator& comm) {
    const auto value = upload(comm, std::vector{1});
    anyccl_group_start();
    comm.all_reduce(value);
    EXPECT_EQ(anyccl_send(comm.get(), value.data(), 1, ANYCCL_I32, 9, nullptr), ANYCCL_INVALID_ARGUMENT);
    EXPECT_THAT(error_of(anyccl_wait(comm.get(), nullptr)), fails_with(ANYCCL_INVALID_ARGUMENT, {"inside a group"}));
    EXPECT_THAT(error_of(anyccl_comm_destroy(comm.get())), fails_with(ANYCCL_INVALID_ARGUMENT, {"inside a group"}));
    EXPECT_THAT(error_of(anyccl_group_end()), fails_with(ANYCCL_INVALID_ARGUMENT, {"peer 9"}));
    EXPECT_THAT(error_of(anyccl_group_end()), fails_with(ANYCCL_INVALID_ARGUMENT, {"no group is open"}));
    const auto throwing = [&] {
      comm.all_reduce(value);
      throw Error(ANYCCL_ABORTED, "the caller's own");
    };
    EXPECT_THAT(error_of([&] { group(throwing); }), fails_with(ANYCCL_ABORTED));
    EXPECT_THAT(error_of([&] { group([&] { comm.send(value, comm.rank()); }); }),
                fails_with(ANYCCL_INVALID_ARGUMENT, {"pair up"}));
    EXPECT_THAT(download(comm, value), ElementsAre(1));
    comm.all_reduce(value);
    EXPECT_THAT(download(comm, value), ElementsAre(2));
  });
}

TEST_P(Api, CallsAreQueuedAndReplayFromAGraph) {
  GetParam().run(2, [](Communicator& comm) {
    const Stream stream = comm.stream();
    if (!GetParam().on_gpu()) {
      EXPECT_THAT(error_of([&] { comm.capture(stream, [] {}); }), fails_with(ANYCCL_UNSUPPORTED, {"GPU"}));
      return;
    }
    const auto value = upload(comm, std::vector{1});
    const auto both = comm.alloc<int>(2);
    const std::array<size_t, 2> counts = {1, 1};
    const Graph graph = comm.capture(stream, [&] {
      comm.all_reduce(value, ANYCCL_SUM, stream);
      comm.all_gather_v(value, both, counts, {}, stream);
      comm.barrier(stream);
    });
    EXPECT_THAT(download(comm, value), ElementsAre(1));
    for (int i = 0; i < 5; ++i) graph.launch(stream);
    comm.wait(stream);
    EXPECT_THAT(download(comm, both), ElementsAre(32, 32));
  });
}

INSTANTIATE_TEST_SUITE_P(, Api, testing::ValuesIn(main_platforms()), testing::PrintToStringParamName());

}  // namespace
}  // namespace anyccl::test
