// One thread drives all ranks.
#include "support/platform.hpp"

namespace anyccl::test {
namespace {

using testing::Each;
using testing::ElementsAre;

class OneThread : public testing::TestWithParam<Platform> {};

TEST_P(OneThread, ExchangesSixtyFourMebibytesInAGroup) {
  in_child([] {
    constexpr size_t kCount = (size_t{64} << 20) / sizeof(uint64_t);
    LocalRanks ranks(2, GetParam().set_up(0));
    const auto message_of = [](int rank) {
      std::vector<uint64_t> message(kCount);
      for (size_t i = 0; i < kCount; ++i) message[i] = (2 * i + static_cast<size_t>(rank)) * 0x9e3779b97f4a7c15;
      return message;
    };
    const std::array sent = {upload(ranks[0], message_of(0)), upload(ranks[1], message_of(1))};
    const std::array received = {ranks[0].alloc<uint64_t>(kCount), ranks[1].alloc<uint64_t>(kCount)};
    group([&] {
      for (Communicator& comm : ranks) {
        comm.send(sent[static_cast<size_t>(comm.rank())], 1 - comm.rank());
        comm.recv(received[static_cast<size_t>(comm.rank())], 1 - comm.rank());
      }
    });
    EXPECT_TRUE(download(ranks[0], received[0]) == message_of(1));
    EXPECT_TRUE(download(ranks[1], received[1]) == message_of(0));
  });
}

TEST_P(OneThread, RunsEachCollectiveOnLists) {
  in_child([] {
    LocalRanks ranks(2, GetParam().set_up(0));
    const std::array streams = {ranks[0].stream(), ranks[1].stream()};
    const LocalRanks::Streams on = {streams[0], streams[1]};
    const std::array in = {upload(ranks[0], std::vector{1, 2}), upload(ranks[1], std::vector{10, 20})};
    const LocalRanks::Inputs inputs(in.begin(), in.end());
    const auto results = [&](size_t count, const std::function<void(const LocalRanks::Outputs&)>& call) {
      const std::array out = {upload(ranks[0], std::vector<int>(count)), upload(ranks[1], std::vector<int>(count))};
      call({out.begin(), out.end()});
      ranks.wait(on);
      return std::vector{download(ranks[0], out[0]), download(ranks[1], out[1])};
    };
    using Lists = std::vector<std::vector<int>>;
    EXPECT_EQ(results(2, [&](const auto& out) { ranks.all_reduce(inputs, out, ANYCCL_SUM, on); }),
              (Lists{{11, 22}, {11, 22}}));
    EXPECT_EQ(results(2, [&](const auto& out) { ranks.reduce(inputs, out, ANYCCL_PROD, 1, on); }),
              (Lists{{0, 0}, {10, 40}}));
    EXPECT_EQ(results(1, [&](const auto& out) { ranks.reduce_scatter(inputs, out, ANYCCL_SUM, on); }),
              (Lists{{11}, {22}}));
    EXPECT_EQ(results(2, [&](const auto& out) { ranks.broadcast(inputs, out, 1, on); }), (Lists{{10, 20}, {10, 20}}));
    EXPECT_EQ(results(4, [&](const auto& out) { ranks.all_gather(inputs, out, on); }),
              (Lists{{1, 2, 10, 20}, {1, 2, 10, 20}}));
    EXPECT_EQ(results(4, [&](const auto& out) { ranks.gather(inputs, out, 0, on); }),
              (Lists{{1, 2, 10, 20}, {0, 0, 0, 0}}));
    EXPECT_EQ(results(1, [&](const auto& out) { ranks.scatter(inputs, out, 1, on); }), (Lists{{10}, {20}}));
    EXPECT_EQ(results(2, [&](const auto& out) { ranks.all_to_all(inputs, out, on); }), (Lists{{1, 10}, {2, 20}}));
    ranks.barrier(on);

    const auto through_c = [&](const LocalRanks::Outputs& out) {
      check(anyccl_run_all(std::array{ranks[0].get(), ranks[1].get()}.data(), 2, ANYCCL_ALL_REDUCE,
                           std::array{inputs[0].data, inputs[1].data}.data(),
                           std::array{out[0].data, out[1].data}.data(), 2, ANYCCL_I32, ANYCCL_MIN, 77, on.data()));
    };
    EXPECT_EQ(results(2, through_c), (Lists{{1, 2}, {1, 2}}));
    EXPECT_THAT(error_of([&] { ranks.all_reduce(inputs, {}); }), fails_with(ANYCCL_INVALID_ARGUMENT, {"each rank"}));
  });
}

TEST_P(OneThread, SplitsAllRanksAtOnce) {
  in_child([] {
    LocalRanks ranks(3, GetParam().set_up(0));
    std::array<anyccl_comm*, 3> handles{};
    check(anyccl_comm_split_all(std::array{ranks[0].get(), ranks[1].get(), ranks[2].get()}.data(), 3,
                                std::array{0, ANYCCL_NO_COLOR, 0}.data(), std::array{1, 0, 0}.data(), handles.data()));
    EXPECT_EQ(handles[1], nullptr);
    std::array parts = {Communicator(handles[0]), Communicator(handles[2])};
    EXPECT_THAT((std::array{parts[0].rank(), parts[1].rank()}), ElementsAre(1, 0));
    const std::array values = {upload(parts[0], std::vector(9, 1)), upload(parts[1], std::vector(9, 2))};
    group([&] {
      parts[0].all_reduce(values[0]);
      parts[1].all_reduce(values[1]);
    });
    EXPECT_THAT(download(parts[0], values[0]), Each(3));
    EXPECT_THAT(download(parts[1], values[1]), Each(3));
  });
}

// These never run on a real GPU, where NCCL allows only one rank for each process.
INSTANTIATE_TEST_SUITE_P(, OneThread,
                         testing::Values(platform_named("shm"), platform_named("shm_staged"), platform_named("nccl"),
                                         platform_named("rccl")),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace anyccl::test
