// Waiting before there is a team to wait with.
#pragma once

#include <algorithm>
#include <thread>

#include "runtime/team/team.hpp"

namespace anyccl::runtime {

struct Absence {
  std::string who;
  std::vector<int> ranks{};
};

// Polls `done` at growing intervals. At the deadline it throws, with what `absence` then returns.
template <class Done, class Describe>
void poll_until(const Patience& patience, std::string_view activity, Done done, Describe absence) {
  using namespace std::chrono_literals;
  const base::Clock::time_point start = base::Clock::now();
  for (base::Clock::time_point next_check = start; !done();) {
    const base::Clock::time_point now = base::Clock::now();
    if (now - start >= patience.timeout) {
      const Absence missing = absence();
      throw Failure(ANYCCL_TIMEOUT,
                    base::concat("timed out after ", base::to_seconds(patience.timeout), " s in ", activity, ": ",
                                 missing.who, " (ANYCCL_TIMEOUT sets the deadline)"),
                    missing.ranks);
    }
    if (now >= next_check) {
      if (patience.is_interrupted()) fail(ANYCCL_ABORTED, "interrupted in ", activity);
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
