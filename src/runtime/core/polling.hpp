// Waits under the deadline where there is no node group to name the missing ranks, as during the bootstrap.
#pragma once

#include <algorithm>
#include <thread>

#include "base/stopwatch.hpp"
#include "runtime/core/failure.hpp"
#include "runtime/core/wait_policy.hpp"

namespace anyccl::runtime {

struct MissingRanks {
  std::string who;
  std::vector<int> ranks{};
};

// Polls `done` at growing intervals. At the deadline it throws a timeout that names what `missing_ranks` returns.
template <class Done, class Describe>
void poll_until(const WaitPolicy& wait_policy, std::string_view activity, Done done, Describe missing_ranks) {
  using namespace std::chrono_literals;
  base::Stopwatch stopwatch;
  for (base::Clock::duration next_check{}; !done();) {
    const base::Clock::duration waited = stopwatch.read();
    if (waited >= wait_policy.timeout) {
      const MissingRanks missing = missing_ranks();
      throw Failure(ANYCCL_TIMEOUT,
                    base::concat("timed out after ", base::to_seconds(wait_policy.timeout), " s in ", activity, ": ",
                                 missing.who, " (ANYCCL_TIMEOUT sets the deadline)"),
                    missing.ranks);
    }
    if (waited >= next_check) {
      if (wait_policy.is_interrupted()) fail(ANYCCL_ABORTED, "interrupted in ", activity);
      if (const std::optional<Failure> fault = wait_policy.outside_fault()) throw Failure(*fault);
      next_check = waited + 100ms;
    }
    if (waited < 2ms) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<base::Clock::duration>(waited / 32, 100ms));
    }
  }
}

}  // namespace anyccl::runtime
