// What a program sees of a fault on a GPU if it waits in the driver, and not in anyccl_wait.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <csignal>
#include <functional>
#include <thread>

#include "base/text.hpp"
#include "support/fakes/gpu.hpp"
#include "support/platform.hpp"

namespace anyccl::test {
namespace {

// The fake library finishes a mismatched call with wrong data, as NCCL may.
Platform with_library() { return platform_named("nccl"); }

Platform with_own_kernels(const std::string& tuning = "") {
  Platform platform = direct_platforms()[2];
  platform.threads = false;
  platform.tuning = tuning;
  return platform;
}

// A fault ends the whole communicator, so no rank may cause one while another is still in an earlier call.
void meet_on_the_host() { const Communicator apart; }

bool is_idle(void* stream) { return symbol_in<int(void*)>("libcuda.so.1", "cuStreamQuery")(stream) == 0; }

void synchronize_stream(void* stream) { symbol_in<int(void*)>("libcuda.so.1", "cuStreamSynchronize")(stream); }

std::vector<float> read_unchecked(Communicator& comm, std::span<float> buffer, void* stream) {
  std::vector<float> values(buffer.size());
  comm.copy(values, buffer, stream);
  synchronize_stream(stream);
  return values;
}

bool has_only_nan(const std::vector<float>& values) {
  return std::ranges::all_of(values, [](float value) { return std::isnan(value); });
}

// The fake's quirks are what these tests are about.
class OnFakeGpus : public testing::Test {
 protected:
  void SetUp() override {
    if (with_own_kernels().is_real_gpu()) GTEST_SKIP();
  }
};

class Launches : public OnFakeGpus {
 protected:
  using Calls = std::function<void(Communicator&, std::span<float>, void*)>;

  // Rank 0 makes its calls first. Rank 1 must then be refused, and rank 0's buffer must stay as it was.
  static void expect_refusal(const Calls& first, const Calls& second, const std::vector<std::string>& phrases) {
    run_ranks(2, [&](int rank) {
      Communicator comm(with_library().set_up(rank));
      const Stream stream = comm.stream();
      const Buffer<float> data = upload(comm, std::vector(64, static_cast<float>(1 + rank)));
      meet_on_the_host();
      if (rank == 0) first(comm, data, stream);
      meet_on_the_host();
      EXPECT_THAT(error_of([&] { rank == 0 ? comm.wait(stream) : second(comm, data, stream); }),
                  fails_with(ANYCCL_MISMATCH, phrases));
      EXPECT_THAT(read_unchecked(comm, std::span(data).first(8), stream), testing::Each(1 + rank));
    });
  }

  static Calls reducing(size_t count, anyccl_op op = ANYCCL_SUM) {
    return [=](Communicator& comm, std::span<float> data, void* stream) {
      comm.all_reduce(data.first(count), op, stream);
    };
  }
};

TEST_F(Launches, TheLaterRankRefusesACallThatDiffers) {
  expect_refusal(reducing(8), reducing(8, ANYCCL_MAX), {"op=sum", "op=max"});
  const Calls grouped = [](Communicator& comm, std::span<float> data, void* stream) {
    group([&] { reducing(9)(comm, data, stream); });
  };
  expect_refusal(reducing(8), grouped, {"count=8", "count=9"});
  const Calls captured = [](Communicator& comm, std::span<float> data, void* stream) {
    comm.capture(stream, [&] { reducing(9)(comm, data, stream); });
  };
  expect_refusal(reducing(8), captured, {"count=8", "count=9"});
  expect_refusal(reducing(8), [](Communicator& comm, auto, auto) { comm.split(0); }, {"count=8", "comm_split()"});
}

TEST_F(Launches, TheLaterEndRefusesAMessageThatDiffers) {
  expect_refusal([](Communicator& comm, auto data, auto stream) { comm.recv(data.first(8), 1, stream); },
                 [](Communicator& comm, auto data, auto stream) { comm.send(data.first(9), 0, stream); },
                 {"send(count=9", "recv(count=8"});
  const auto exchanging = [](size_t from_rank_0) {
    return [=](Communicator& comm, std::span<float> data, void* stream) {
      comm.all_to_all_v(data.last(8), std::array<size_t, 2>{4, 4}, {}, data.subspan(8, 8),
                        std::array<size_t, 2>{from_rank_0, 4}, {}, stream);
    };
  };
  expect_refusal(exchanging(4), exchanging(3), {"send_counts[1]=4", "recv_counts[0]=3"});
}

TEST_F(Launches, ARankFarAheadDoesNotEscapeTheCheck) {
  const Shared<std::atomic<int>> made;
  run_ranks(2, [&](int rank) {
    Communicator comm(with_library().set_up(rank));
    const Buffer<float> data = comm.alloc<float>(1);
    if (rank == 0) {
      const Error error = error_of([&] {
        for (; *made < 5000; ++*made) comm.all_reduce(data);
      });
      EXPECT_THAT(error, fails_with(ANYCCL_MISMATCH));
    } else {
      ASSERT_TRUE(eventually([&] { return *made >= 1000; }));
      std::this_thread::sleep_for(200ms);
      EXPECT_THAT(error_of([&] { comm.all_reduce(data, ANYCCL_MAX); }),
                  fails_with(ANYCCL_MISMATCH, {"op=sum", "op=max"}));
    }
  });
}

TEST_F(Launches, ACaptureMayRunFarAheadAndIsStillCompared) {
  run_ranks(2, [](int rank) {
    Communicator comm(with_library().set_up(rank));
    const Stream stream = comm.stream();
    const Buffer<float> data = comm.alloc<float>(1);
    if (rank == 1) meet_on_the_host();
    const Error error = error_of([&] {
      comm.capture(stream, [&] {
        for (int i = 0; i < 5000; ++i) comm.all_reduce(data, i == 3 && rank == 1 ? ANYCCL_MAX : ANYCCL_SUM, stream);
      });
    });
    EXPECT_THAT(error, fails_with(rank == 0 ? ANYCCL_OK : ANYCCL_MISMATCH));
    if (rank == 0) meet_on_the_host();
  });
}

// It takes its time, and then notes whether the stream has been released meanwhile.
struct SlowHandler {
  SlowHandler(Communicator& comm, void* watched) : stream(watched) {
    check(anyccl_comm_set_fault_handler(comm.get(), handle, this));
  }

  static void handle(void* context, const anyccl_fault* fault) {
    auto& self = *static_cast<SlowHandler*>(context);
    std::this_thread::sleep_for(100ms);
    self.stream_was_idle = is_idle(self.stream);
    self.error = Error(fault->status, fault->message, {fault->ranks, fault->ranks + fault->rank_count});
    self.spoils_results = fault->spoils_results != 0;
    ++self.calls;
  }

  void* stream;
  Error error{ANYCCL_OK, ""};
  bool stream_was_idle = false;
  bool spoils_results = false;
  std::atomic<int> calls = 0;
};

using FaultHandlers = OnFakeGpus;

TEST_F(FaultHandlers, RunBeforeTheStreamIsReleased) {
  for (const Platform& platform : {with_library(), with_own_kernels()}) {
    for (const int signal : {SIGKILL, SIGSTOP}) {
      const auto body = [&](int rank) {
        Communicator comm(platform.set_up(rank));
        const Stream stream = comm.stream();
        const Graph graph = comm.capture(stream, [&] { comm.barrier(stream); });
        const SlowHandler handler(comm, stream);
        meet_on_the_host();
        if (rank == 1) raise(signal);
        if (signal == SIGSTOP) comm.set_timeout(0.2);
        graph.launch(stream);
        synchronize_stream(stream);
        ASSERT_EQ(handler.calls, 1);
        EXPECT_FALSE(handler.stream_was_idle);
        EXPECT_TRUE(handler.spoils_results);
        EXPECT_THAT(handler.error, fails_with(signal == SIGKILL ? ANYCCL_PEER_LOST : ANYCCL_TIMEOUT, {"rank 1"}));
        EXPECT_THAT(handler.error.ranks(), testing::ElementsAre(1));
        EXPECT_EQ(anyccl_comm_set_fault_handler(comm.get(), SlowHandler::handle, nullptr), handler.error.status());
      };
      run_ranks(2, body, {1});
    }
  }
}

TEST_F(FaultHandlers, AreToldWhenNothingIsSpoiled) {
  with_library().run(2, [](Communicator& comm) {
    const Stream stream = comm.stream();
    const SlowHandler handler(comm, stream);
    comm.barrier(stream);
    synchronize_stream(stream);
    meet_on_the_host();
    if (comm.rank() == 1) comm.abort();
    ASSERT_TRUE(eventually([&] { return handler.calls == 1; }));
    EXPECT_THAT(handler.error, fails_with(ANYCCL_ABORTED));
    EXPECT_FALSE(handler.spoils_results);
  });
}

using OtherCommunicators = OnFakeGpus;

// Rank 2 dies. Rank 0 shares `failing` with it and `healthy` with rank 1, and uses one stream for both.
void run_beside_a_failed_call(const std::function<void(Communicator& failing, Communicator& healthy, void*)>& body) {
  for (const Platform& platform : {with_library(), with_own_kernels()}) {
    const auto each_rank = [&](int rank) {
      Communicator world(platform.set_up(rank));
      Communicator failing = world.split(rank == 1 ? 1 : 0, rank).value();
      Communicator healthy = world.split(rank == 2 ? 1 : 0, rank).value();
      const Stream stream = healthy.stream();
      meet_on_the_host();
      if (rank == 2) raise(SIGKILL);
      if (rank == 0) failing.barrier(stream);
      body(failing, healthy, stream);
    };
    run_ranks(3, each_rank, {2});
  }
}

TEST_F(OtherCommunicators, FailIfTheirCallIsQueuedBehindAFailedOne) {
  run_beside_a_failed_call([](Communicator& /*failing*/, Communicator& healthy, void* stream) {
    const Error error = error_of([&] {
      healthy.barrier(stream);
      healthy.wait(stream);
    });
    EXPECT_THAT(error, fails_with(ANYCCL_PEER_LOST, {"rank 0 may send on the results of another communicator"}));
    EXPECT_TRUE(error.ranks().empty());
  });
}

TEST_F(OtherCommunicators, WorkAsSoonAsTheProgramKnowsOfTheFault) {
  run_beside_a_failed_call([](Communicator& failing, Communicator& healthy, void* stream) {
    // This finds the dead rank before the monitor does, so the next call is queued while the stream is still held.
    if (healthy.rank() == 0) {
      ASSERT_TRUE(eventually([&] { return anyccl_comm_status(failing.get()) != ANYCCL_OK; }));
    }
    healthy.barrier(stream);
    healthy.wait(stream);
  });
}

TEST(KernelsThatGiveUp, LeaveNan) {
  // The tunings select the one-shot, two-shot, staged and zero-copy kernels. An odd count takes the unaligned variant.
  for (const char* tuning : {"", "one_shot_to=0", "packets_to=0", "symmetric_from=16"}) {
    run_ranks(2, [&](int rank) {
      constexpr size_t kCount = 2048;
      Communicator comm(with_own_kernels(tuning).set_up(rank));
      const Stream stream = comm.stream();
      SymmetricHeap heap(comm, 16 * kCount * sizeof(float));
      const auto part = [&](size_t count) { return heap.alloc<float>(count); };
      const std::span<float> in = part(kCount);
      const std::span<float> weight = part(kCount / 4);
      const auto gathered = std::array{part(2 * kCount), part(kCount), part(kCount)};
      const std::span<float> scales = part(4);
      const std::span<uint8_t> quantized = heap.alloc<uint8_t>(kCount);
      // Of the calls that only move data, these have just the part that would have come from rank 1.
      const std::array outs = {part(kCount),
                               part(kCount - 1),
                               part(kCount / 2),
                               part(kCount),
                               part(kCount),
                               part(kCount),
                               part(kCount),
                               part(4),
                               gathered[0].last(kCount),
                               gathered[1].last(kCount / 2),
                               gathered[2].last(kCount / 2),
                               scales};
      if (rank == 0) {
        comm.all_reduce(in, outs[0], ANYCCL_SUM, stream);
        comm.all_reduce(in.first(kCount - 1), outs[1], ANYCCL_MAX, stream);
        comm.reduce_scatter(in, outs[2], ANYCCL_SUM, stream);
        comm.all_reduce_rms_norm_fp8(in, outs[3], weight, outs[4], quantized, scales, ANYCCL_SCALE_PER_ROW, 1e-6F,
                                     stream);
        comm.broadcast(outs[5], 1, stream);
        comm.recv(outs[6], 1, stream);
        comm.recv(outs[7], 1, stream);
        comm.all_gather(in, gathered[0], stream);
        comm.all_to_all(in, gathered[1], stream);
        const std::array halves = {kCount / 2, kCount / 2};
        comm.all_to_all_v(in, halves, {}, gathered[2], halves, {}, stream);
        comm.abort();
        for (size_t i = 0; i < outs.size(); ++i)
          EXPECT_TRUE(has_only_nan(read_unchecked(comm, outs[i], stream))) << "output " << i << " with " << tuning;
        EXPECT_THAT(read_unchecked(comm, in, stream), testing::Each(0));
      }
      meet_on_the_host();
    });
  }
}

TEST(VendorGraphs, AReplayThatAPeerNeverJoinsTimesOut) {
  const Platform platform = with_library();
  run_ranks(2, [&](int rank) {
    Communicator comm(platform.set_up(rank));
    const Stream stream = comm.stream();
    const Buffer<float> data = upload(comm, std::vector<float>(64, 0));
    const Graph graph = comm.capture(stream, [&] {
      for (int call = 0; call < 3; ++call) comm.all_reduce(data, ANYCCL_SUM, stream);
    });
    graph.launch(stream);
    comm.wait(stream);
    // A graph that is not running has no deadline.
    comm.set_timeout(0.5);
    std::this_thread::sleep_for(1s);
    EXPECT_EQ(anyccl_comm_status(comm.get()), ANYCCL_OK);
    meet_on_the_host();
    if (rank == 0) graph.launch(stream);
    ASSERT_TRUE(eventually([&] { return anyccl_comm_status(comm.get()) != ANYCCL_OK; }));
    EXPECT_THAT(error_of([&] { comm.wait(stream); }), fails_with(ANYCCL_TIMEOUT, {"waiting for rank 1"}));
  });
}

TEST(VendorGraphs, AGraphThatIsOnlyQueuedNeedsNoPeerYet) {
  const Platform platform = with_library();
  if (platform.is_real_gpu()) GTEST_SKIP();
  run_ranks(3, [&](int rank) {
    Communicator comm(platform.set_up(rank));
    if (rank == 2) return;
    const Stream stream = comm.stream();
    const Buffer<float> data = comm.alloc<float>(4);
    const Graph graph =
        comm.capture(stream, [&] { rank == 0 ? comm.send(data, 1, stream) : comm.recv(data, 0, stream); });
    const fake::GpuHooks& gpu = *symbol_in<const fake::GpuHooks*()>("libcuda.so.1", "fake_cuda_hooks")();
    gpu.enqueue_on(rank, stream, [] { std::this_thread::sleep_for(1s); });
    graph.launch(stream);
    comm.wait(stream);
  });
}

using Waits = OnFakeGpus;

// Only the processes' threads can be stopped here, and the fake GPU's with them. Its timer goes on, as a real one does.
TEST_F(Waits, SuspendedTimeDoesNotCountAgainstTheDeadline) {
  for (const Platform& platform : {with_library(), with_own_kernels()}) {
    const Shared<std::atomic<bool>> waiting;
    const Shared<std::atomic<bool>> resumed;
    const std::string job = base::concat("suspended-", getpid(), platform.name);
    Processes ranks;
    std::array<pid_t, 2> pids{};
    for (const int rank : {0, 1}) {
      pids[static_cast<size_t>(rank)] = ranks.start([&] {
        become_rank(job, rank, 2);
        Communicator comm(platform.set_up(rank));
        const Stream stream = comm.stream();
        comm.set_timeout(2);
        if (rank == 1) eventually([&] { return resumed->load(); });
        comm.barrier(stream);
        *waiting = true;
        synchronize_stream(stream);
        comm.wait(stream);
      });
    }
    ASSERT_TRUE(eventually([&] { return waiting->load(); }));
    std::this_thread::sleep_for(100ms);
    for (const pid_t pid : pids) kill(pid, SIGSTOP);
    std::this_thread::sleep_for(2200ms);
    for (const pid_t pid : pids) kill(pid, SIGCONT);
    std::this_thread::sleep_for(100ms);
    *resumed = true;
    ranks.join_all();
  }
}

TEST_F(Waits, ALateRankDoesNotHideADeadOne) {
  for (const Platform& platform : {with_library(), with_own_kernels(), with_own_kernels("packets_to=0")}) {
    for (const int dead : {1, 2}) {
      const auto body = [&](int rank) {
        Communicator comm(platform.set_up(rank));
        const Stream stream = comm.stream();
        const Graph graph = comm.capture(stream, [&] { comm.barrier(stream); });
        meet_on_the_host();
        if (rank != 0) raise(rank == dead ? SIGKILL : SIGSTOP);
        comm.set_timeout(20);
        graph.launch(stream);
        synchronize_stream(stream);
        EXPECT_THAT(error_of([&] { comm.wait(stream); }),
                    fails_with(ANYCCL_PEER_LOST, {base::concat("lost rank ", dead)}));
      };
      run_ranks(3, body, {1, 2});
    }
  }
}

}  // namespace
}  // namespace anyccl::test
