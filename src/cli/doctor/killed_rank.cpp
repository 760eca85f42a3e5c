// Kills a rank while the others' GPUs wait for it. They must name it within a second, and then go on without it.
#include <fmt/core.h>

#include <array>
#include <chrono>
#include <csignal>
#include <thread>
#include <vector>

#include "anyccl/anyccl.hpp"
#include "cli/bench/plan.hpp"
#include "cli/bench/rank.hpp"
#include "cli/doctor/checks.hpp"

namespace anyccl::cli::doctor {
namespace {

constexpr int kKilledRank = 1;
constexpr double kSecondsToName = 1;

// Returns how long after the kill the call failed. The killed rank does not return.
double wait_for_killed_rank(Tester& tester, bench::Rank& buffers) {
  tester.doing(fmt::format("waiting for rank {}, which is being killed", kKilledRank));
  tester.host().barrier();
  const bool is_victim = tester.rank() == kKilledRank;
  is_victim ? std::this_thread::sleep_for(std::chrono::milliseconds(200)) : buffers.issue();
  const double killed_at = tester.largest(seconds_now());
  if (is_victim) std::raise(SIGKILL);
  try {
    buffers.wait();
    tester.problem("wrong result: an all-reduce succeeded without the killed rank");
  } catch (const Error& error) {
    if (error.status() != ANYCCL_PEER_LOST || error.ranks() != std::vector{kKilledRank})
      tester.problem(fmt::format("rank {} was killed, but the error is: {}", kKilledRank, error.what()));
    tester.results({{"message", error.what()}});
  }
  return seconds_now() - killed_at;
}

}  // namespace

void check_killed_rank(Tester& tester) {
  const bench::Case sum = {&bench::collective_of(ANYCCL_ALL_REDUCE), ANYCCL_F32, ANYCCL_SUM, 0, 1024, false};
  bench::Rank buffers(tester.connect(), sum.count * sizeof(float));
  tester.check_call(buffers, sum);
  const double own_delay = wait_for_killed_rank(tester, buffers);

  tester.host() = tester.host().shrink(std::array{kKilledRank});
  const double delay = tester.largest(own_delay);
  tester.results({{"seconds_to_name", delay}});
  if (own_delay > kSecondsToName * tester.task().deadline_factor)
    tester.problem(fmt::format("the killed rank was named only after {:.2f} s", own_delay));

  tester.doing("shrinking the communicator");
  buffers.comm().set_timeout(kSecondsToCreate * tester.task().deadline_factor);
  const double start = seconds_now();
  bench::Rank survivors(buffers.comm().shrink(), sum.count * sizeof(float));
  tester.results({{"seconds_to_shrink", seconds_now() - start}, {"survivors", survivors.comm().size()}});
  if (survivors.comm().size() != tester.size() - 1)
    tester.problem(fmt::format("{} of {} ranks are left after the shrink", survivors.comm().size(), tester.size()));
  tester.check_call(survivors, sum);
  tester.doing("destroying the communicators");
  tester.host().barrier();
}

}  // namespace anyccl::cli::doctor
