// Brings faults and refusals to the program, which knows only NCCL's ways of reporting them.
#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <string>

#include "drop_in/library/libraries.hpp"

namespace anyccl::drop_in {

// Writes the line to standard error, unless this process has done so before.
void say_once(const std::string& line);

// Says what has gone wrong, keeps that for ncclGetLastError, and returns NCCL's result for it.
int report_error(anyccl_status status, const std::string& message);
// Returns the text for ncclGetLastError, or null if the real library's is newer.
const char* own_last_error();
void forget_last_error();

// Says so if the returned promise lives for long. It is held around a call that ends a communicator, where NCCL 2.32
// waits for the host's other ranks, even for dead ones. The wait is not ended, because a rank may rightly work on long
// after its peers.
[[nodiscard]] std::promise<void> watch_ending(const char* function);

// Ends the process if the program does not collect a communicator's fault. libanyccl keeps the failed work blocked on
// the GPU, so the program cannot use its results meanwhile, but it would wait for them for ever.
class FaultGuard : public std::enable_shared_from_this<FaultGuard> {
 public:
  // Throws if ANYCCL_ON_FAULT is not valid.
  FaultGuard();

  // The program has asked whether the communicator has a fault, and so is likely to ask again.
  void note_asked() { has_asked_.store(true, std::memory_order_relaxed); }
  // The program has been given the fault, or has ended the communicator.
  void note_collected() { is_collected_.store(true); }

  // This is an anyccl_fault_handler, whose context is the guard.
  static void handle(void* context, const anyccl_fault* fault);

 private:
  enum class Policy { exit_unless_collected, exit, never_exit };

  void await_collection() const;

  Policy policy_ = Policy::exit_unless_collected;
  std::atomic<bool> has_asked_ = false;
  std::atomic<bool> is_collected_ = false;
};

}  // namespace anyccl::drop_in
