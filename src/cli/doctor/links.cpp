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

// Returns the GB/s that an all-gather moves in each direction, or null if its result was wrong.
Json exchange_over_link(Tester& tester) {
  constexpr int kCalls = 4;
  const size_t bytes = tester.task().quick ? size_t{4} << 10 : size_t{16} << 20;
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

}  // namespace

void check_links(const Task& task) {
  const Json driver = machine_facts()["drivers"][task.device];
  Json pairs = Json::array();
  for (int first = 0; first < task.gpus; ++first) {
    for (int second = first + 1; second < task.gpus; ++second) {
      if (!have_peer_access(driver, first, second)) continue;
      Json speed;
      const bool finished =
          run_threads(task, {first, second}, fmt::format("GPUs {} and {}, ", first, second), [&](Tester& tester) {
            const Json measured = exchange_over_link(tester);
            if (tester.rank() == 0) speed = measured;
          });
      pairs.push_back({{"gpus", {first, second}}, {"gb_per_s", finished ? speed : Json()}});
      write_record("results", {{"pairs", pairs}});
    }
  }
}

}  // namespace anyccl::cli::doctor
