#pragma once

#include <deque>
#include <mutex>
#include <span>

#include "runtime/cross_host/messages.hpp"

namespace anyccl::runtime::cross_host {

// A host's collectives since the last one on which all hosts are known to agree. A call record is too short for that,
// since a library may finish a mismatched call and thousands more before the hosts have compared them. The log may have
// gaps. Any thread may use it.
class CallLog {
 public:
  // Copies the calls that are newer than the log's newest.
  void catch_up(const CallRecord& record, int rank);
  void forget_before(uint64_t sequence);

  LoggedCall newest() const;
  // Returns whether the other host has made the same calls up to that one, or nothing if the log cannot tell.
  std::optional<bool> agrees_with(const LoggedCall& other) const;
  // Returns the oldest calls, as many as a message can take.
  std::vector<LoggedCall> excerpt() const;

 private:
  mutable std::mutex mutex_;
  std::deque<LoggedCall> calls_;
};

// Returns the mismatch at the first collective on which two excerpts differ, if there is one.
std::optional<Failure> first_difference(std::span<const LoggedCall> one, std::span<const LoggedCall> other);

}  // namespace anyccl::runtime::cross_host
