#pragma once

#include <optional>
#include <set>
#include <string>

#include "base/clock.hpp"
#include "runtime/core/failure.hpp"

namespace anyccl::runtime {

// Carries one rank's failure to all ranks that are creating a communicator through a folder, whichever step they are
// at, and even if rank 0 has not come yet.
//
// The rank writes a file, and removes it after kLinger. The others heed only files that were not there when they began,
// so one that a killed job has left behind cannot mislead. They return when the file has gone, so that none begins its
// next attempt while another is still in this one.
class FailureFiles {
 public:
  // `attempt` is what failed_attempts() returns.
  FailureFiles(std::string root, const std::string& key, uint32_t attempt);
  FailureFiles(const FailureFiles&) = delete;
  FailureFiles& operator=(const FailureFiles&) = delete;
  ~FailureFiles();

  // The failure that another rank has reported, if any has.
  std::optional<Failure> failure_elsewhere();
  // Ends the creation on all ranks with this failure, unless another rank has ended it.
  void give_up(const Failure& failure) noexcept;

 private:
  std::string root_;
  std::string prefix_;
  uint32_t attempt_;
  std::set<std::string> ignored_;
  std::optional<Failure> failure_;
  std::string path_;  // The file that has ended this creation.
  bool is_own_ = false;
  base::Clock::time_point linger_until_;
};

}  // namespace anyccl::runtime
