// Sends data between each pair of GPUs that the driver allows, because its claim of peer access can be false. The pairs
// go one at a time, so that a fault or a slow link is put down to the right one.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "cli/bench/plan.hpp"
#include "cli/bench/rank.hpp"
#include "cli/doctor/checks.hpp"
#include "cli/doctor/machine.hpp"

namespace anyccl::cli::doctor {
namespace {

// A broken link takes seconds to show, and the stage has no time for that with every pair.
constexpr int kMostFailuresInARow = 4;

// Returns the GB/s that an all-gather moves in each direction, or null if its result was wrong.
Json exchange_over_link(Tester& tester) {
  constexpr int kCalls = 4;
  constexpr size_t kFewBytes = size_t{4} << 10;
  const size_t bytes = tester.task().quick ? kFewBytes : tester.task().scaled(size_t{16} << 20, kFewBytes);
  bench::Rank buffers(tester.connect(), 2 * bytes);
  tester.check_call(buffers, {&bench::collective_of(ANYCCL_ALL_GATHER), ANYCCL_U8, ANYCCL_MAX, 0, bytes, false});
  double best = HUGE_VAL;
  for (int round = 0; round < (tester.task().quick ? 1 : 5); ++round) {
    const double start = tester.largest(seconds_now());
    tester.in_step(buffers.comm(), buffers.stream(), [&] {
      for (int call = 0; call < kCalls; ++call) buffers.issue();
    });
    best = std::min(best, seconds_now() - start);
  }
  return tester.on_all(!tester.has_problems()) ? Json(kCalls * static_cast<double>(bytes) / best / 1e9) : Json();
}

Json test_pair(const Task& task, int first, int second) {
  Json speed;
  const bool finished =
      run_threads(task, {first, second}, fmt::format("GPUs {} and {}, ", first, second), [&](Tester& tester) {
        const Json measured = exchange_over_link(tester);
        if (tester.rank() == 0) speed = measured;
      });
  return finished ? speed : Json();
}

}  // namespace

void check_links(const Task& task) {
  const Json driver = machine_facts()["drivers"][task.device];
  Json pairs = Json::array();
  int failures_in_a_row = 0;
  // Neighbours come first, so that the pairs of one bad GPU do not follow each other.
  for (int distance = 1; distance < task.gpus; ++distance) {
    for (int first = 0, second = distance; second < task.gpus; ++first, ++second) {
      if (!have_peer_access(driver, first, second)) continue;
      if (failures_in_a_row == kMostFailuresInARow) {
        return write_record("problem", fmt::format("{} pairs in a row have failed, so the rest were not tested; the "
                                                   "cause is probably a setting of the host, and not one link",
                                                   failures_in_a_row));
      }
      const Json speed = test_pair(task, first, second);
      failures_in_a_row = speed.is_null() ? failures_in_a_row + 1 : 0;
      pairs.push_back({{"gpus", {first, second}}, {"gb_per_s", speed}});
      std::sort(pairs.begin(), pairs.end(), [](const Json& a, const Json& b) { return a["gpus"] < b["gpus"]; });
      write_record("results", {{"pairs", pairs}});
    }
  }
}

}  // namespace anyccl::cli::doctor
