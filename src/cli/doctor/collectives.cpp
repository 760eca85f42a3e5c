// Checks each collective of a back end against results that the CPU works out.
//
// A pass runs every collective at several sizes with one type and operator. From one size to the next it varies whether
// the count is odd, whether the call is in place, and whether it is also replayed from a graph. The first passes have
// the commonest types. Then every pair of type and operator runs at one small size. Only the further passes, which give
// each pair more sizes, depend on the time that is left.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/align.hpp"
#include "base/hash.hpp"
#include "cli/bench/plan.hpp"
#include "cli/bench/rank.hpp"
#include "cli/doctor/checks.hpp"

namespace anyccl::cli::doctor {
namespace {

constexpr double kSecondsOfPasses = 15;
constexpr size_t kTypes = 12;
constexpr size_t kOperators = 5;
constexpr size_t kSmallSizes = 2;
// With a multiple of this many elements, a buffer of any type suits the fast kernels.
constexpr size_t kRoundCount = 16;
constexpr std::array<std::pair<anyccl_dtype, anyccl_op>, 3> kCommonest = {
    {{ANYCCL_F32, ANYCCL_SUM}, {ANYCCL_BF16, ANYCCL_SUM}, {ANYCCL_I8, ANYCCL_MAX}}};

// Each size falls to another algorithm of the libraries. The last is so slow to check that only the first passes use
// it.
std::vector<size_t> sizes_for(const Task& task) {
  if (task.quick) return {64, 5000, 70'000};
  std::vector<size_t> sizes = {64, 5000, task.scaled(200'000, 20'000), task.scaled(3'000'000, 40'000)};
  if (!task.takes_turns()) sizes.push_back(task.scaled(size_t{64} << 20, 70'000));
  return sizes;
}

// The numbers of types and of operators have no common factor, so these two reach every pair.
anyccl_dtype type_of_pair(size_t pair) { return static_cast<anyccl_dtype>(pair % kTypes); }
anyccl_op operator_of_pair(size_t pair) { return static_cast<anyccl_op>(pair % kOperators); }

struct Pass {
  anyccl_dtype dtype;
  anyccl_op op;
  size_t sizes;           // The pass uses this many of the smallest sizes.
  bool one_size = false;  // It takes only one of them, and the next pass takes the next.
  bool only_reductions = false;
};

class CollectivePasses {
 public:
  explicit CollectivePasses(Tester& tester)
      : tester_(tester),
        sizes_(sizes_for(tester.task())),
        buffers_(tester.connect(),
                 sizes_.back() + 2 * kRoundCount * sizeof(double) * static_cast<size_t>(tester.size())) {}

  void run() {
    const Task& task = tester_.task();
    run_commonest();
    check_barrier();
    if (!task.quick) run_every_pair();
    const size_t further_passes = task.quick ? 0 : run_further_passes();
    if (task.backend == "direct") {
      tester_.doing("creating a symmetric heap");
      buffers_.move_to_heap();
      run_commonest();
    }
    // A collective that never ran is named alone, without each of its types.
    std::set<std::string> unsupported;
    for (const auto& [name, dtype] : refused_)
      unsupported.insert(checked_.contains(name) ? fmt::format("{} of {}", name, anyccl_dtype_name(dtype)) : name);
    tester_.results({{"calls", calls_},
                     {"collectives", checked_},
                     {"unsupported", unsupported},
                     {"types_and_operators", reduced_.size()},
                     {"further_passes", further_passes}});
    tester_.doing("destroying the communicator");
    tester_.host().barrier();
  }

 private:
  void run_commonest() {
    for (const auto& [dtype, op] : kCommonest) run_pass({dtype, op, sizes_.size(), tester_.task().quick});
  }

  // The operator means nothing to a collective that only moves data, so those run once for each type.
  void run_every_pair() {
    for (size_t pair = 0; pair < kTypes * kOperators; ++pair)
      run_pass({type_of_pair(pair), operator_of_pair(pair), kSmallSizes, true, pair >= kTypes});
  }

  size_t run_further_passes() {
    const double until = seconds_now() + kSecondsOfPasses * tester_.task().effort;
    size_t pair = 0;
    for (; pair < kTypes * kOperators && tester_.on_all(seconds_now() < until); ++pair)
      run_pass({type_of_pair(pair), operator_of_pair(pair), sizes_.size() - 1});
    return pair;
  }

  void run_pass(const Pass& pass) {
    const auto [dtype, op, sizes, one_size, only_reductions] = pass;
    ++passes_;
    for (const bench::Collective& collective : bench::all_collectives()) {
      if (collective.kind == ANYCCL_BARRIER || (only_reductions && !collective.reduces)) continue;
      try {
        for (size_t size = 0; size < sizes; ++size) {
          if (one_size && size != passes_ % sizes) continue;
          const size_t variant = one_size ? passes_ : passes_ + size;
          run_case({&collective, dtype, op, 0, 0, variant % 2 == 1}, sizes_[size], false, variant / 2 % 2 == 0);
          run_case({&collective, dtype, op, 0, 0, variant % 2 == 0}, sizes_[size], true, false);
        }
        checked_.insert(collective.name);
        if (collective.reduces) reduced_.emplace(dtype, op);
      } catch (const Error& error) {
        if (error.status() != ANYCCL_UNSUPPORTED) throw;
        refused_.emplace(collective.name, dtype);
      }
    }
  }

  void run_case(bench::Case what, size_t bytes, bool odd, bool with_graph) {
    const bench::Collective& collective = *what.collective;
    const auto ranks = static_cast<size_t>(tester_.size());
    const size_t count =
        bytes / anyccl_dtype_size(what.dtype) / (collective.wide_in || collective.wide_out ? ranks : 1);
    what.count = odd ? count | 1 : base::round_up(std::max<size_t>(count, 1), kRoundCount);
    what.root = static_cast<int>(base::mix(0, calls_) % ranks);
    what.in_place = what.in_place && collective.has_in_place_form();
    // Data that is only moved is made as for a maximum, which gives it the widest range.
    if (!collective.reduces) what.op = ANYCCL_MAX;
    tester_.check_call(buffers_, what);
    ++calls_;
    if (!with_graph) return;
    const Graph graph = buffers_.comm().capture(buffers_.stream(), [&] { buffers_.issue(); });
    for (int replay = 0; replay < 2; ++replay, ++calls_) tester_.check_call(buffers_, what, &graph);
  }

  // Each rank in turn comes late, and no rank may leave before it has come.
  void check_barrier() {
    tester_.doing("barrier()");
    Communicator& comm = buffers_.comm();
    for (int late = 0; late < tester_.size(); ++late, ++calls_) {
      tester_.host().barrier();
      if (tester_.rank() == late) std::this_thread::sleep_for(std::chrono::milliseconds(10));
      const double came = seconds_now();
      comm.barrier(buffers_.stream());
      comm.wait(buffers_.stream());
      const double left = seconds_now();
      if (left < tester_.largest(came)) tester_.problem("wrong result: left a barrier before all ranks had reached it");
    }
    checked_.insert("barrier");
  }

  Tester& tester_;
  std::vector<size_t> sizes_;
  bench::Rank buffers_;
  size_t passes_ = 0;
  size_t calls_ = 0;
  std::set<std::string> checked_;
  std::set<std::pair<anyccl_dtype, anyccl_op>> reduced_;
  std::set<std::pair<std::string, anyccl_dtype>> refused_;
};

}  // namespace

void check_collectives(Tester& tester) { CollectivePasses(tester).run(); }

}  // namespace anyccl::cli::doctor
