// The direct back end beyond what the conformance suite covers: long runs, streams, graphs and faults.
#include <csignal>
#include <random>
#include <thread>

#include "base/environment.hpp"
#include "base/hash.hpp"
#include "support/driver.hpp"
#include "support/platform.hpp"

namespace anyccl::test {
namespace {

using testing::Each;

bool on_real_gpu() { return base::environment("ANYCCL_TEST_GPU").has_value(); }

Platform as_threads(const std::string& tuning = "") {
  Platform platform = direct_platforms()[2];
  platform.tuning = (on_real_gpu() ? "" : "box=8192,staging=8192,block_bytes=64,") + tuning;
  return platform;
}

Platform as_processes(const std::string& tuning = "") {
  Platform platform = as_threads(tuning);
  platform.threads = false;
  return platform;
}

float input_at(int rank, size_t index) {
  return static_cast<float>(base::mix(static_cast<uint64_t>(rank), index) % 1000);
}

// Queues calls of random kinds and sizes back to back, each with a result of its own, and then checks them all.
class Marathon {
 public:
  Marathon(Communicator& comm, size_t largest)
      : comm_(comm),
        ranks_(static_cast<size_t>(comm.size())),
        largest_(largest),
        streams_{comm.stream(), comm.stream()},
        ordinary_(comm.alloc<float>(kParts * largest)),
        heap_(comm, kParts * largest * sizeof(float)),
        memory_{ordinary_, heap_.alloc<float>(kParts * largest)},
        sums_(2 * largest),
        delays_(static_cast<uint64_t>(comm.rank())) {
    for (int rank = 0; rank < comm.size(); ++rank) {
      std::vector<float>& input = inputs_.emplace_back(2 * largest);
      for (size_t i = 0; i < input.size(); ++i) sums_[i] += input[i] = input_at(rank, i);
    }
    for (const std::span<float> memory : memory_)
      comm.copy(memory.first(2 * largest), inputs_[static_cast<size_t>(comm.rank())], streams_[0]);
    comm.wait(streams_[0]);
  }

  // Returns how many calls it has made.
  size_t run_batch() {
    const std::span<float> memory = memory_[choices_() % 2];
    const std::span<float> results = memory.subspan(2 * largest_);
    expected_.clear();
    size_t calls = 0;
    for (; calls < 500 && expected_.size() + 2 * largest_ <= results.size(); ++calls) queue_one(memory, results);
    comm_.wait(streams_[1]);
    EXPECT_TRUE(download(comm_, results.first(expected_.size()), streams_[0]) == expected_);
    return calls;
  }

 private:
  static constexpr size_t kParts = 12;

  void queue_one(std::span<float> memory, std::span<float> results) {
    // Most calls are small and aligned, as in real programs.
    const size_t bound = choices_() % 100 == 0 ? largest_ : std::min<size_t>(largest_, size_t{8} << choices_() % 11);
    const size_t grain = choices_() % 4 == 0 ? 1 : 4;
    const size_t count = (1 + choices_() % bound) / ranks_ / grain * grain;
    const size_t from = choices_() % largest_ / grain * grain;
    const size_t at = expected_.size();
    void* const stream = streams_[choices_() % 16 == 0 ? 1 : 0];
    if (delays_() % 200 == 0) std::this_thread::sleep_for(std::chrono::microseconds(delays_() % 500));
    const auto expect = [&](const std::vector<float>& source, size_t first, size_t length) {
      expected_.insert(expected_.end(), source.data() + first, source.data() + first + length);
    };
    const auto me = static_cast<size_t>(comm_.rank());
    const size_t chosen = choices_() % ranks_;
    // In the calls with uneven counts, the chosen rank's part is shorter.
    std::vector<size_t> counts(ranks_, count);
    counts[chosen] = count / 3;
    const std::span<float> whole = memory.subspan(from, count * ranks_);
    switch (choices_() % 12) {
      case 0:
        comm_.all_gather(whole.first(count), results.subspan(at, count * ranks_), stream);
        for (const std::vector<float>& input : inputs_) expect(input, from, count);
        break;
      case 1:
        comm_.reduce_scatter(whole, results.subspan(at, count), ANYCCL_SUM, stream);
        expect(sums_, from + me * count, count);
        break;
      case 2:
        comm_.broadcast(whole, results.subspan(at, whole.size()), static_cast<int>(chosen), stream);
        expect(inputs_[chosen], from, whole.size());
        break;
      case 3:
        comm_.all_to_all(whole, results.subspan(at, whole.size()), stream);
        for (const std::vector<float>& input : inputs_) expect(input, from + me * count, count);
        break;
      case 4:
        comm_.all_gather_v(whole.first(counts[me]), results.subspan(at, whole.size()), counts, {}, stream);
        for (size_t rank = 0; rank < ranks_; ++rank) expect(inputs_[rank], from, counts[rank]);
        break;
      case 5:
        comm_.all_to_all_v(whole, std::vector(ranks_, counts[me]), {}, results.subspan(at, whole.size()), counts, {},
                           stream);
        for (size_t rank = 0; rank < ranks_; ++rank) expect(inputs_[rank], from + me * counts[rank], counts[rank]);
        break;
      case 6:
        comm_.reduce_scatter_v(whole.first(whole.size() - count + counts[chosen]), results.subspan(at, counts[me]),
                               counts, ANYCCL_SUM, stream);
        expect(sums_, from + me * count - (me > chosen ? count - counts[chosen] : 0), counts[me]);
        // A message to itself makes each rank's results equally long again.
        pass_on(0, memory.first(count - counts[me]), results.subspan(expected_.size(), count - counts[me]), stream);
        expect(inputs_[me], 0, count - counts[me]);
        break;
      case 7:
        pass_on(chosen, whole, results.subspan(at, whole.size()), stream);
        expect(inputs_[(me + ranks_ - chosen) % ranks_], from, whole.size());
        break;
      default:
        comm_.all_reduce(whole, results.subspan(at, whole.size()), ANYCCL_SUM, stream);
        expect(sums_, from, count * ranks_);
    }
    // The next call starts from an aligned place again.
    const size_t gap = (4 - expected_.size() % 4) % 4;
    comm_.all_reduce(memory.first(gap), results.subspan(expected_.size(), gap), ANYCCL_SUM, stream);
    expect(sums_, 0, gap);
  }

  void pass_on(size_t distance, std::span<float> in, std::span<float> out, void* stream) {
    const auto me = static_cast<size_t>(comm_.rank());
    group([&] {
      comm_.send(in, static_cast<int>((me + distance) % ranks_), stream);
      comm_.recv(out, static_cast<int>((me + ranks_ - distance) % ranks_), stream);
    });
  }

  Communicator& comm_;
  size_t ranks_;
  size_t largest_;
  std::array<Stream, 2> streams_;
  Buffer<float> ordinary_;
  SymmetricHeap heap_;
  std::array<std::span<float>, 2> memory_;
  std::vector<std::vector<float>> inputs_;
  std::vector<float> sums_;
  std::vector<float> expected_;
  std::mt19937_64 choices_{1};  // NOLINT(bugprone-random-generator-seed): the same on all ranks.
  std::mt19937_64 delays_;
};

void run_marathon(int ranks, size_t calls, const std::string& tuning) {
  as_threads(tuning).run(ranks, [&](Communicator& comm) {
    Marathon marathon(comm, on_real_gpu() ? 1 << 20 : 2048);
    for (size_t done = 0; done < calls && !testing::Test::HasFailure();) done += marathon.run_batch();
  });
}

TEST(Direct, MixedCallsRunBackToBackWithRanksDelayedAtRandom) {
  if (on_real_gpu()) return run_marathon(4, 100000, "");
  run_marathon(3, runs_every_case() ? 1000 : 200, "one_shot_to=256,symmetric_from=1024");
}

TEST(Direct, BlocksOfSeveralThreadsAgree) {
  in_child([] {
    setenv("FAKE_GPU_THREADS", "3", 1);
    run_marathon(on_real_gpu() ? 7 : 2, on_real_gpu() ? 5000 : 150, "one_shot_to=256,symmetric_from=1024");
  });
}

TEST(Direct, EpochsWrapAround) {
  // LL packets that were never written hold epoch 0, and must not be taken for data when the counter wraps to 0. The
  // first calls are tiny, so that a large call is the first to read such packets, exactly when the counter wraps.
  as_threads("first_epoch=4294967276").run(3, [](Communicator& comm) {
    const Stream stream = comm.stream();
    SymmetricHeap heap(comm, 4096);
    const std::span<float> data = heap.alloc<float>(240);
    // Between different GPUs, the barrier that tries the links has taken the first epoch.
    const int tiny_calls = on_real_gpu() && real_gpu_count() == 1 ? 20 : 19;
    for (int call = 0; call < 24; ++call) {
      const std::span<float> used = data.first(call < tiny_calls ? 4 : data.size());
      const std::vector<float> ones(used.size(), 1);
      comm.copy(used, ones, stream);
      if (comm.rank() == 1) std::this_thread::sleep_for(5ms);
      comm.all_reduce(used, ANYCCL_SUM, stream);
      ASSERT_THAT(download(comm, used, stream), Each(3)) << call;
    }
  });
  run_marathon(2, on_real_gpu() ? 2000 : 100, "first_epoch=4294967246");
}

TEST(Direct, TheFlagsOfMessagesWrapAround) {
  // The first messages are tiny, so that a longer one reads packets that they have not written.
  as_threads("first_epoch=4294967276").run(2, [](Communicator& comm) {
    const Stream stream = comm.stream();
    SymmetricHeap heap(comm, 4096);
    const std::span<float> data = heap.alloc<float>(32);
    for (int call = 0; call < 40; ++call) {
      const std::span<float> used = data.first(call < 20 ? 1 : data.size());
      const std::vector values(used.size(), comm.rank() == 0 ? static_cast<float>(1 + call) : 0);
      comm.copy(used, values, stream);
      if (comm.rank() == 0) std::this_thread::sleep_for(5ms);
      comm.rank() == 0 ? comm.send(used, 1, stream) : comm.recv(used, 0, stream);
      ASSERT_THAT(download(comm, used, stream), Each(1 + call));
    }
  });
}

TEST(Direct, AnyNumberOfStreamsCapture) {
  as_threads("streams=2").run(2, [](Communicator& comm) {
    constexpr size_t kStreams = 5;
    SymmetricHeap heap(comm, 4096);
    const std::span<float> data = heap.alloc<float>(kStreams * 8);
    std::vector<Stream> streams;
    std::vector<Graph> graphs;
    for (size_t i = 0; i < kStreams; ++i) {
      void* const stream = streams.emplace_back(comm.stream());
      graphs.push_back(comm.capture(stream, [&] {
        comm.all_reduce(data.subspan(8 * i, 4), ANYCCL_SUM, stream);
        group([&] {
          comm.send(data.subspan(8 * i, 4), 1 - comm.rank(), stream);
          comm.recv(data.subspan(8 * i + 4, 4), 1 - comm.rank(), stream);
        });
      }));
    }
    const std::vector<float> ones(data.size(), 1);
    comm.copy(data, ones, streams[0]);
    comm.wait(streams[0]);
    const SymmetricHeap line_up(comm, 0);
    for (int replay = 0; replay < 6; ++replay) {
      if (comm.rank() == replay % 2) std::this_thread::sleep_for(10ms);
      for (size_t i = 0; i < kStreams; ++i) graphs[i].launch(streams[i]);
    }
    for (const Stream& stream : streams) comm.wait(stream);
    EXPECT_THAT(download(comm, data, streams[0]), Each(64));
  });
}

TEST(Direct, GraphsOfTwoStreamsReplayBesideOrdinaryCalls) {
  as_threads("blocks=8,symmetric_from=4096").run(2, [](Communicator& comm) {
    SymmetricHeap heap(comm, 1 << 16);
    const std::array streams = {comm.stream(), comm.stream(), comm.stream()};
    std::vector<std::span<float>> data;
    std::vector<Graph> graphs;
    const auto calls = [&](size_t i) {
      comm.all_reduce(data[i].first(16), ANYCCL_SUM, streams[i]);
      comm.all_reduce(data[i].subspan(16), ANYCCL_SUM, streams[i]);
    };
    const std::vector<float> ones(2000, 1);
    for (size_t i = 0; i < streams.size(); ++i) {
      comm.copy(data.emplace_back(heap.alloc<float>(ones.size())), ones, streams[i]);
      if (i < 2) graphs.push_back(comm.capture(streams[i], [&] { calls(i); }));
    }
    const SymmetricHeap line_up(comm, 0);
    for (int replay = 0; replay < 10; ++replay) {
      // The ranks launch them in different orders.
      for (const size_t i : {0U, 1U}) {
        const size_t which = i ^ static_cast<size_t>(comm.rank());
        graphs[which].launch(streams[which]);
      }
      calls(2);
    }
    for (size_t i = 0; i < streams.size(); ++i) EXPECT_THAT(download(comm, data[i], streams[i]), Each(1024));
  });
}

TEST(Direct, SaysWhatItCannotDo) {
  as_threads().run(2, [](Communicator& comm) {
    std::vector<float> on_host(4);
    EXPECT_THAT(error_of([&] { comm.all_reduce(on_host); }), fails_with(ANYCCL_INVALID_ARGUMENT, {"not GPU memory"}));
  });
  in_child([] {
    const Platform platform = as_threads();
    const Options options = platform.set_up(0);
    EXPECT_THAT(error_of([&] { LocalRanks comms(9, options); }), fails_with(ANYCCL_UNSUPPORTED, {"at most 8 ranks"}));
    setenv("ANYCCL_DIRECT_TUNING", "bloks=3", 1);
    EXPECT_THAT(error_of([&] { LocalRanks comms(1, options); }),
                fails_with(ANYCCL_INVALID_ARGUMENT, {"'bloks=3'", "blocks"}));
  });
}

TEST(Direct, SplitsShrinksAndWorksBetweenProcesses) {
  as_processes().run(3, [](Communicator& comm) {
    const auto expect_sum = [](Communicator& each, size_t count) {
      const Buffer<int> data = upload(each, std::vector(count, 1));
      each.all_reduce(data);
      EXPECT_THAT(download(each, data), Each(each.size()));
    };
    expect_sum(comm, on_real_gpu() ? 1 << 20 : 5000);
    Communicator part = *comm.split(comm.rank() % 2);
    EXPECT_STREQ(part.backend(), "direct");
    expect_sum(part, 10);
    if (comm.rank() == 1) return;
    Communicator survivors = comm.shrink(std::array{1});
    expect_sum(survivors, 10);
  });
}

// The two kernels race by design, so the sanitizers leave this out.
TEST(Direct, GraphsOfOneStreamThatReplayAtOnceAreReported) {
  const Shared<std::atomic<bool>> launched;
  const Platform platform = as_processes("order_graphs=0");
  run_ranks(2, [&](int rank) {
    Communicator comm(platform.set_up(rank));
    const std::array streams = {comm.stream(), comm.stream()};
    const std::array graphs = {comm.capture(streams[0], [&] { comm.barrier(streams[0]); }),
                               comm.capture(streams[0], [&] { comm.barrier(streams[0]); })};
    if (rank == 1) {
      ASSERT_TRUE(eventually([&] { return launched->load(); }));
      std::this_thread::sleep_for(1s);
    }
    const Error error = error_of([&] {
      for (size_t i = 0; i < 2; ++i) graphs[i].launch(streams[rank == 0 ? i : 0]);
      launched->store(true);
      for (const Stream& stream : streams) comm.wait(stream);
    });
    if (rank == 0) {
      EXPECT_THAT(error, fails_with(ANYCCL_ABORTED, {"captured on the same stream"}));
    }
  });
}

TEST(Direct, AReplayOutlivesItsCommunicator) {
  const Shared<std::atomic<int>> ready;
  as_threads().run(2, [&](Communicator& whole) {
    const Stream stream = whole.stream();
    const Buffer<float> data = upload(whole, std::vector<float>(64, 1));
    {
      Communicator comm = *whole.split(0);
      const Graph graph = comm.capture(stream, [&] { comm.all_reduce(data, ANYCCL_SUM, stream); });
      ++*ready;
      ASSERT_TRUE(eventually([&] { return ready->load() == 2; }));
      if (comm.rank() == 1) std::this_thread::sleep_for(300ms);
      graph.launch(stream);
    }
    EXPECT_THAT(download(whole, data, stream), Each(2));
  });
}

// Small and large calls wait in different ways.
class DirectFaults : public testing::TestWithParam<size_t> {};

TEST_P(DirectFaults, ARankThatNeverReplaysIsNamed) {
  as_threads().run(3, [](Communicator& comm) {
    const Stream stream = comm.stream();
    const Buffer<float> data = comm.alloc<float>(GetParam());
    const Graph graph = comm.capture(stream, [&] { comm.all_reduce(data, ANYCCL_SUM, stream); });
    const SymmetricHeap line_up(comm, 0);
    comm.set_timeout(0.5);
    if (comm.rank() != 1) graph.launch(stream);
    // A program that never calls anyccl_wait must see the fault as soon as its stream is idle.
    if (comm.rank() != 1) {
      Driver(comm).synchronize(stream);
      EXPECT_EQ(anyccl_comm_status(comm.get()), ANYCCL_TIMEOUT);
    }
    ASSERT_TRUE(eventually([&] { return anyccl_comm_status(comm.get()) != ANYCCL_OK; }));
    const Error error = error_of([&] { comm.wait(stream); });
    EXPECT_THAT(error, fails_with(ANYCCL_TIMEOUT, {"waiting for rank 1"}));
  });
}

TEST_P(DirectFaults, ASenderThatNeverReplaysIsNamed) {
  as_threads().run(3, [](Communicator& comm) {
    const Stream stream = comm.stream();
    const Buffer<float> data = comm.alloc<float>(GetParam());
    const Graph graph = comm.capture(stream, [&] {
      if (comm.rank() == 0) comm.recv(data, 2, stream);
      if (comm.rank() == 2) comm.send(data, 0, stream);
    });
    const SymmetricHeap line_up(comm, 0);
    comm.set_timeout(0.5);
    if (comm.rank() == 0) graph.launch(stream);
    ASSERT_TRUE(eventually([&] { return anyccl_comm_status(comm.get()) != ANYCCL_OK; }));
    EXPECT_THAT(error_of([&] { comm.wait(stream); }), fails_with(ANYCCL_TIMEOUT, {"waiting for rank 2"}));
  });
}

TEST_P(DirectFaults, AKilledRankIsNamed) {
  const Platform platform = as_processes();
  run_ranks(2,
            [&](int rank) {
              Communicator comm(platform.set_up(rank));
              const Buffer<float> data = comm.alloc<float>(GetParam());
              const SymmetricHeap line_up(comm, 0);
              if (rank == 1) raise(SIGKILL);
              comm.all_reduce(data);
              EXPECT_THAT(error_of([&] { comm.wait(); }), fails_with(ANYCCL_PEER_LOST, {"lost rank 1"}));
            },
            {1});
}

TEST_P(DirectFaults, RanksThatDisagreeOnSymmetricBuffersAreTold) {
  as_threads("symmetric_from=16").run(2, [](Communicator& comm) {
    const Stream stream = comm.stream();
    const Buffer<float> ordinary = comm.alloc<float>(GetParam());
    SymmetricHeap heap(comm, GetParam() * sizeof(float));
    const std::span<float> data = comm.rank() == 0 ? heap.alloc<float>(GetParam()) : ordinary;
    EXPECT_THAT(error_of([&] {
                  comm.all_reduce(data, ANYCCL_SUM, stream);
                  comm.wait(stream);
                }),
                fails_with(ANYCCL_MISMATCH, {"rank 0 called all_reduce(", "symmetric buffers at"}));
  });
}

INSTANTIATE_TEST_SUITE_P(, DirectFaults, testing::Values(64, 1 << 19), testing::PrintToStringParamName());

}  // namespace
}  // namespace anyccl::test
