#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/comm/communicator.hpp"
#include "runtime/comm/run_call.hpp"

namespace anyccl::runtime {

// The calls that a thread has made since anyccl_group_start. Its storage is kept for the thread's next group.
class Group {
 public:
  static bool is_open() { return depth != 0; }
  static Group& current();

  static void start() { ++depth; }
  void add(Communicator& communicator, const RoutedCall& routed);
  // After this, no call of the open group will run, and its end throws `failure`.
  void mark_failed(const Failure& failure);
  void end();
  void cancel();

  bool uses(const Communicator& communicator) const;
  // Throws if a group is open. It is for functions that cannot be put off until a group's end.
  static void check_closed(const char* function);

 private:
  static std::unique_ptr<Group>& of_this_thread();
  static void close_one(const char* function);
  void check_own_transfers() const;
  void run();
  void run_traced_from(size_t index);
  void clear();

  static constinit inline thread_local unsigned depth = 0;

  std::vector<RoutedCall> calls_;
  std::vector<Communicator*> communicators_;
  // The calls point into these two, whose elements never move.
  std::deque<UnevenParts> parts_;
  std::deque<Norm> norms_;
  std::optional<Failure> failure_;
  std::vector<Communicator::CallGuard> guards_;
};

}  // namespace anyccl::runtime
