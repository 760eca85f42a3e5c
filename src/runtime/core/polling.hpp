// Waits under the deadline where there is no node group to name the missing ranks, as during the bootstrap.
#pragma once

#include <algorithm>
#include <thread>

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
  const base::Clock::time_point start = base::Clock::now();
  for (base::Clock::time_point next_check = start; !done();) {
    const base::Clock::time_point now = base::Clock::now();
    if (now - start >= wait_policy.timeout) {
      const MissingRanks missing = missing_ranks();
      throw Failure(ANYCCL_TIMEOUT,
                    base::concat("timed out after ", base::to_seconds(wait_policy.timeout), " s in ", activity, ": ",
                                 missing.who, " (ANYCCL_TIMEOUT sets the deadline)"),
                    missing.ranks);
    }
    if (now >= next_check) {
      if (wait_policy.is_interrupted()) fail(ANYCCL_ABORTED, "interrupted in ", activity);
      next_check = now + 100ms;
    }
    if (now - start < 2ms) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<base::Clock::duration>((now - start) / 32, 100ms));
    }
  }
}

}  // namespace anyccl::runtime
