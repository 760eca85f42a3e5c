// Stresses the flags through which the direct back end's kernels wait for each other: LL packets and barriers.
//
// A missing fence or a buffer that is reused too early shows only when calls follow each other closely and the ranks
// are out of step. So a batch of calls is queued with no copy or wait between them, while ranks pause at random. Each
// call has its own places in one arena of random numbers. The same calls then run on a copy of the arena on the CPU,
// whose results have the same bits, and the two arenas are compared whole. That also finds stray writes.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "anyccl/anyccl.hpp"
#include "base/align.hpp"
#include "cli/bench/plan.hpp"
#include "cli/doctor/checks.hpp"
#include "cli/doctor/plan.hpp"

namespace anyccl::cli::doctor {
namespace {

constexpr double kSecondsOfStress = 15;
constexpr size_t kPackBytes = 16;
constexpr size_t kLargestStep = 4 * kStressPacketsTo;
// A call has at most four buffers of its own size and a half, each of which may be rounded up.
constexpr size_t kRoomForStep = 5 * kLargestStep;

struct Protocol {
  const char* name;
  size_t above;  // The sizes of its calls lie between these two.
  size_t up_to;
  bool symmetric;
};

constexpr std::array<Protocol, 5> kProtocols = {{{"one-shot LL", 8, kStressOneShotTo, false},
                                                 {"two-shot LL", kStressOneShotTo, kStressPacketsTo, false},
                                                 {"staged", kStressPacketsTo, kLargestStep, false},
                                                 {"symmetric", 8, kLargestStep, true},
                                                 {"mixed", 8, kLargestStep, false}}};

// One call, with its buffers as offsets in the arena.
struct Step {
  anyccl_collective kind = ANYCCL_ALL_REDUCE;
  anyccl_dtype dtype = ANYCCL_F32;
  size_t count = 0;
  int root = 0;
  size_t in = 0;
  size_t out = 0;
  size_t rows = 0;  // If this is not 0, the all-reduce is followed by an RMSNorm, which has two more buffers.
  size_t residual = 0;
  size_t weight = 0;
  size_t quantized = 0;  // If this is not 0, the norm also has an fp8 output, and a scale for each row.
  size_t scales = 0;
  size_t end = 0;
};

// All ranks draw the same numbers, and so make the same steps.
Step random_step(std::mt19937_64& random, const Protocol& protocol, size_t ranks, size_t start) {
  constexpr std::array kDtypes = {ANYCCL_F32, ANYCCL_BF16, ANYCCL_F16, ANYCCL_I32};
  const std::span<const bench::Collective> all = bench::all_collectives();
  const bench::Collective& collective =
      random() % 3 == 0 ? bench::collective_of(ANYCCL_ALL_REDUCE) : all[random() % all.size()];
  Step step{.kind = collective.kind, .dtype = kDtypes[random() % kDtypes.size()], .end = start};
  step.root = static_cast<int>(random() % ranks);
  const size_t width = anyccl_dtype_size(step.dtype);
  const size_t in_blocks = collective.wide_in ? ranks : 1;
  const size_t out_blocks = collective.wide_out ? ranks : 1;
  const double bytes =
      std::exp(std::uniform_real_distribution(std::log(protocol.above), std::log(protocol.up_to))(random));
  step.count = base::divide_up(static_cast<size_t>(bytes), width * std::max(in_blocks, out_blocks));
  // Most calls get whole packs, which the fast kernels need.
  if (random() % 4 != 0) step.count = base::round_up(step.count, kPackBytes / width);
  if (step.kind == ANYCCL_ALL_REDUCE && step.dtype != ANYCCL_I32 && random() % 4 == 0) {
    step.rows = 1 + random() % (random() % 4 == 0 ? 100 : 4);
    step.count = base::round_up(step.count, step.rows * kPackBytes / width);
  }

  const auto take = [&](size_t elements) {
    const size_t offset = step.end;
    step.end += base::round_up(elements * width, kPackBytes) + kPackBytes;
    return offset;
  };
  step.in = take(step.count * in_blocks);
  const bool can_be_in_place = collective.has_in_place_form() && in_blocks == out_blocks;
  step.out = can_be_in_place && random() % 4 == 0 ? step.in : take(step.count * out_blocks);
  if (step.rows != 0) {
    step.residual = take(step.count);
    step.weight = take(step.count / step.rows);
  }
  if (step.rows != 0 && random() % 2 == 0) {
    step.quantized = take(base::divide_up(step.count, width));
    step.scales = take(step.rows * sizeof(float) / width);
  }
  return step;
}

void submit_step(Communicator& comm, const Step& step, void* memory, void* stream) {
  auto* const arena = static_cast<std::byte*>(memory);
  if (step.quantized != 0) {
    return check(anyccl_all_reduce_rms_norm_fp8(comm.get(), arena + step.in, arena + step.residual, arena + step.weight,
                                                arena + step.out, arena + step.quantized,
                                                reinterpret_cast<float*>(arena + step.scales), ANYCCL_SCALE_PER_ROW,
                                                step.rows, step.count / step.rows, 1e-5F, step.dtype, stream));
  }
  if (step.kind == ANYCCL_SEND) {
    return group([&] {
      const int distance = 1 + step.root;
      comm.send({arena + step.in, step.count, step.dtype}, (comm.rank() + distance) % comm.size(), stream);
      comm.recv({arena + step.out, step.count, step.dtype}, (comm.rank() + comm.size() - distance) % comm.size(),
                stream);
    });
  }
  if (step.rows != 0) {
    return check(anyccl_all_reduce_rms_norm(comm.get(), arena + step.in, arena + step.residual, arena + step.weight,
                                            arena + step.out, step.rows, step.count / step.rows, 1e-5F, step.dtype,
                                            stream));
  }
  anyccl_call call = ANYCCL_CALL_INIT;
  call.collective = step.kind;
  call.dtype = step.dtype;
  call.op = ANYCCL_SUM;
  call.root = step.root;
  call.in = arena + step.in;
  call.out = arena + step.out;
  call.count = step.count;
  call.stream = stream;
  // In the calls with uneven counts, the parts of odd ranks are half as long.
  std::vector<size_t> counts(static_cast<size_t>(comm.size()));
  for (size_t rank = 0; rank < counts.size(); ++rank) counts[rank] = step.count / (1 + rank % 2);
  const std::vector<size_t> own_counts(counts.size(), counts[static_cast<size_t>(comm.rank())]);
  call.send_counts = step.kind == ANYCCL_REDUCE_SCATTER_V ? counts.data() : own_counts.data();
  call.recv_counts = counts.data();
  check(anyccl_submit(comm.get(), &call));
}

class Stress {
 public:
  explicit Stress(Tester& tester)
      : tester_(tester),
        words_((tester.task().quick ? 2 : 16) * kRoomForStep / sizeof(uint64_t)),
        comm_(tester.connect()),
        stream_(comm_.stream()),
        heap_(comm_, words_ * sizeof(uint64_t)),
        symmetric_(heap_.alloc<uint64_t>(words_)),
        ordinary_(comm_.alloc<uint64_t>(words_)),
        own_random_(1 + static_cast<uint64_t>(tester.rank())) {}

  void run() {
    const double start = seconds_now();
    std::array<size_t, kProtocols.size()> calls{};
    do {
      for (const bool from_graph : {false, true}) {
        for (size_t i = 0; i < kProtocols.size(); ++i) calls[i] += run_batch(kProtocols[i], from_graph);
      }
    } while (!tester_.task().quick && tester_.on_all(!tester_.has_problems() &&
                                                     seconds_now() - start < kSecondsOfStress * tester_.task().effort));
    Json protocols = Json::array();
    for (size_t i = 0; i < kProtocols.size(); ++i)
      protocols.push_back({{"name", kProtocols[i].name}, {"calls", calls[i]}});
    tester_.results({{"protocols", protocols}});
    tester_.doing("destroying the communicator");
    tester_.host().barrier();
  }

 private:
  size_t run_batch(const Protocol& protocol, bool from_graph) {
    const std::string batch = fmt::format("a batch of {} calls{}", protocol.name, from_graph ? " from a graph" : "");
    tester_.doing(batch);
    const std::vector<Step> steps = random_steps(protocol);
    const std::span<uint64_t> arena =
        (protocol.symmetric ? symmetric_ : std::span(ordinary_)).first(steps.back().end / sizeof(uint64_t));
    // Each 16 bits get a random sign and fraction, and an exponent that makes them about 1 in every type of float. So
    // no rank's contribution is too small to show.
    expected_.resize(arena.size());
    for (uint64_t& word : expected_) word = (own_random_() & 0x807f'807f'807f'807f) | 0x3f80'3f80'3f80'3f80;
    comm_.copy(arena, expected_, stream_);
    comm_.wait(stream_);

    const auto submit_all = [&] {
      for (const Step& step : steps) {
        if (!from_graph) pause_sometimes(16);
        submit_step(comm_, step, arena.data(), stream_);
      }
    };
    const std::optional<Graph> graph = from_graph ? std::optional(comm_.capture(stream_, submit_all)) : std::nullopt;
    tester_.in_step(comm_, stream_, [&] {
      pause_sometimes(2);
      graph ? graph->launch(stream_) : submit_all();
    });

    actual_.resize(arena.size());
    comm_.copy(actual_, arena, stream_);
    comm_.wait(stream_);
    for (const Step& step : steps) submit_step(tester_.host(), step, expected_.data(), nullptr);
    compare(steps, batch);
    return steps.size();
  }

  // A batch is short enough to fit the driver's queue, so that no launch blocks.
  std::vector<Step> random_steps(const Protocol& protocol) {
    std::vector<Step> steps;
    for (size_t used = 0;
         steps.size() < (tester_.task().quick ? 8 : 128) && used + kRoomForStep <= words_ * sizeof(uint64_t);)
      used = steps.emplace_back(random_step(shared_random_, protocol, static_cast<size_t>(tester_.size()), used)).end;
    return steps;
  }

  void pause_sometimes(uint64_t once_in) {
    if (own_random_() % once_in == 0) std::this_thread::sleep_for(std::chrono::microseconds(own_random_() % 200));
  }

  void compare(const std::vector<Step>& steps, const std::string& batch) {
    const auto [got, wanted] = std::ranges::mismatch(actual_, expected_);
    if (got == actual_.end()) return;
    const size_t offset = static_cast<size_t>(got - actual_.begin()) * sizeof(uint64_t);
    const auto step = std::ranges::upper_bound(steps, offset, {}, &Step::end);
    tester_.problem(fmt::format(
        "wrong result on {}: call {} of {}, {}(count={}, dtype={}), has {:016x} for {:016x} at byte {} of its buffers",
        comm_.device(), step - steps.begin(), batch,
        step->rows != 0 ? "all_reduce_rms_norm" : anyccl_collective_name(step->kind), step->count,
        anyccl_dtype_name(step->dtype), *got, *wanted, offset - step->in));
  }

  Tester& tester_;
  size_t words_;
  Communicator comm_;
  Stream stream_;
  SymmetricHeap heap_;
  std::span<uint64_t> symmetric_;
  Buffer<uint64_t> ordinary_;
  std::mt19937_64 shared_random_{0};  // NOLINT(bugprone-random-generator-seed): all ranks must draw the same steps.
  std::mt19937_64 own_random_;
  std::vector<uint64_t> expected_;
  std::vector<uint64_t> actual_;
};

}  // namespace

void check_stress(Tester& tester) { Stress(tester).run(); }

}  // namespace anyccl::cli::doctor
