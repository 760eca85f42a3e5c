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

Platform as_processes() {
  Platform platform = as_threads();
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
    switch (choices_() % 5) {
      case 0:
        comm_.all_gather(memory.subspan(from, count), results.subspan(at, count * ranks_), stream);
        for (const std::vector<float>& input : inputs_) expect(input, from, count);
        break;
      case 1:
        comm_.reduce_scatter(memory.subspan(from, count * ranks_), results.subspan(at, count), ANYCCL_SUM, stream);
        expect(sums_, from + static_cast<size_t>(comm_.rank()) * count, count);
        break;
      default:
        comm_.all_reduce(memory.subspan(from, count * ranks_), results.subspan(at, count * ranks_), ANYCCL_SUM, stream);
        expect(sums_, from, count * ranks_);
    }
    // The next call starts from an aligned place again.
    const size_t gap = (4 - expected_.size() % 4) % 4;
    comm_.all_reduce(memory.first(gap), results.subspan(expected_.size(), gap), ANYCCL_SUM, stream);
    expect(sums_, 0, gap);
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
  as_threads("streams=1").run(2, [](Communicator& comm) {
    const Buffer<float> data = comm.alloc<float>(4);
    EXPECT_THAT(error_of([&] { comm.broadcast(data, 0); }), fails_with(ANYCCL_UNSUPPORTED, {"use hybrid"}));
    std::vector<float> on_host(4);
    EXPECT_THAT(error_of([&] { comm.all_reduce(on_host); }), fails_with(ANYCCL_INVALID_ARGUMENT, {"not GPU memory"}));
    const std::array streams = {comm.stream(), comm.stream()};
    const Graph graph = comm.capture(streams[0], [&] { comm.barrier(streams[0]); });
    EXPECT_THAT(error_of([&] { comm.capture(streams[1], [&] { comm.barrier(streams[1]); }); }),
                fails_with(ANYCCL_UNSUPPORTED, {"streams=N"}));
    const SymmetricHeap line_up(comm, 0);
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
  const Platform platform = as_processes();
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
