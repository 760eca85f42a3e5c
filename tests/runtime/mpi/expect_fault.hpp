#pragma once

#include <thread>

#include "support/ranks.hpp"

namespace anyccl::test {

// Prints the line that tests/across-hosts looks for, and then waits for that script to end the job.
inline void expect_fault_and_stay(int rank, const testing::Matcher<const Error&>& expected,
                                  const std::function<void()>& calls) {
  EXPECT_THAT(error_of(calls), expected);
  std::printf("rank %d %s\n", rank, testing::Test::HasFailure() ? "failed" : "saw the right fault");
  std::fflush(stdout);
  std::this_thread::sleep_for(100s);
}

}  // namespace anyccl::test
