// Turns libanyccl's errors into Python's exceptions, including the faults of queued calls, which no call returns.
// python/anyccl/_faults.py decides which threads get those.
#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <cstdint>
#include <exception>
#include <string>
#include <utility>

#include "anyccl/anyccl.hpp"

namespace anyccl::python {

// Paths in the text need not be UTF-8.
nanobind::str text_of(const char* text);

// The translator for anyccl::Error.
void translate_error(const std::exception_ptr& exception, void* unused);

// The number of times that a fault has been raised in this process. It changes only under the GIL.
uint64_t faults_raised();
void count_raised_fault(int status);
// Gives a thread an asynchronous exception. It returns false, and does nothing, if faults_raised() is not `expected`.
bool raise_in_thread(unsigned long thread, nanobind::handle exception, uint64_t expected);

// Prints a fault that the program would otherwise take for success, and with `exits` ends the process.
void report_unraised_fault(const char* message, const char* reason, bool exits);

// Brings the fault of a GPU communicator from libanyccl's fault handler to its anyccl._faults.FaultWatch.
class FaultRelay {
 public:
  // A relay is never destroyed, because calls that are still queued can fail after their communicator is closed.
  // `policy` is the value of ANYCCL_ON_FAULT.
  static FaultRelay* start(anyccl_comm* comm, nanobind::handle watch, const char* policy);

  // Tells the watch that this thread queues work, unless that would be nothing new to it. It needs the GIL.
  void note_use();
  // Whether note_use() would do nothing. It does not need the GIL.
  bool knows_this_thread() const;

 private:
  struct Delivery;

  FaultRelay(nanobind::handle watch, std::string policy) : watch_(watch.inc_ref()), policy_(std::move(policy)) {}
  static void handle(void* context, const anyccl_fault* fault);
  void relay(const anyccl_fault& fault) const;
  void give_up(const anyccl_fault& fault, const char* reason) const;

  nanobind::handle watch_;
  std::string policy_;
  std::atomic<uint64_t> last_thread_ = 0;
  std::atomic<uint64_t> raised_by_last_use_ = faults_raised();
  std::atomic<bool> only_main_thread_ = true;
};

}  // namespace anyccl::python
