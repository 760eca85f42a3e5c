#include "python/faults.hpp"

#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstring>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

#include "base/stopwatch.hpp"
#include "python/interpreter.hpp"

namespace anyccl::python {
namespace {

namespace nb = nanobind;

// How long the GPU's work is held back for the GIL. It is short if the main thread can be reached without the GIL.
constexpr auto kShortWaitForGil = std::chrono::milliseconds(400);
constexpr auto kLongWaitForGil = std::chrono::seconds(3);

std::atomic<uint64_t> raised_so_far = 0;
std::atomic<int> last_raised_status = ANYCCL_OK;

// The system reuses the id of a thread that has ended, but this number is never reused.
uint64_t thread_number() {
  static std::atomic<uint64_t> threads = 0;
  thread_local const uint64_t number = ++threads;
  return number;
}

nb::object error_of_call(const Error& error) {
  return nb::module_::import_("anyccl._faults")
      .attr("error_of_call")(static_cast<int>(error.status()), text_of(error.what()), error.ranks());
}

}  // namespace

nb::str text_of(const char* text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text, static_cast<Py_ssize_t>(std::strlen(text)), "backslashreplace"));
}

void translate_error(const std::exception_ptr& exception, void* /*unused*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    // If a signal handler or a callback has raised an exception, that is the cause of this error and takes its place.
    std::optional<nb::python_error> cause;
    if (PyErr_Occurred() != nullptr) cause.emplace();
    try {
      const nb::object raised = error_of_call(error);
      if (!cause) PyErr_SetObject(raised.type().ptr(), raised.ptr());
    } catch (nb::python_error& asynchronous) {
      if (!cause) asynchronous.restore();
    }
    if (cause) cause->restore();
  }
}

uint64_t faults_raised() { return raised_so_far.load(); }

void count_raised_fault(int status) {
  last_raised_status = status;
  ++raised_so_far;
}

bool raise_in_thread(unsigned long thread, nb::handle exception, uint64_t expected) {
  if (faults_raised() != expected) return false;
  PyThreadState_SetAsyncExc(thread, exception.ptr());
  return true;
}

// This goes past the C library's streams, whose locks a blocked thread may hold.
void report_unraised_fault(const char* message, const char* reason, bool exits) {
  dprintf(STDERR_FILENO,
          "anyccl: %s\nanyccl: this fault could not be raised, because %s, and results on the GPU may be wrong%s\n",
          message, reason, exits ? "; ending the process (ANYCCL_ON_FAULT=raise would let it go on)" : "");
  if (exits) _exit(1);
}

struct FaultRelay::Delivery {
  nb::handle watch;
  int status;
  std::string message;
  std::vector<int> ranks;

  // It needs the GIL, and returns false if it has left an exception set.
  bool run() const {
    try {
      watch.attr("deliver")(status, text_of(message.c_str()), ranks);
      return true;
    } catch (nb::python_error& error) {
      error.restore();
      return false;
    }
  }

  // Each of these two returns whether the watch will have had the fault before the threads that it reaches go on.
  bool run_on_new_thread(base::Clock::duration wait_for_gil) const {
    const auto started = std::make_shared<std::atomic<bool>>(false);
    std::packaged_task<bool()> task([copy = *this, started] {
      bool delivered = false;
      enter_python([&] {
        started->store(true);
        delivered = copy.run();
        if (!delivered) PyErr_WriteUnraisable(copy.watch.ptr());
      });
      return delivered;
    });
    std::future<bool> outcome = task.get_future();
    std::thread(std::move(task)).detach();
    for (base::Stopwatch waited; waited.read() < (started->load() ? kLongWaitForGil : wait_for_gil);) {
      if (outcome.wait_for(std::chrono::milliseconds(20)) == std::future_status::ready) return outcome.get();
    }
    return false;
  }

  bool run_on_main_thread() const {
    const auto call = [](void* copy) {
      return std::unique_ptr<Delivery>(static_cast<Delivery*>(copy))->run() ? 0 : -1;
    };
    auto copy = std::make_unique<Delivery>(*this);
    if (Py_AddPendingCall(call, copy.get()) != 0) return false;
    std::ignore = copy.release();
    return true;
  }
};

FaultRelay* FaultRelay::start(anyccl_comm* comm, nb::handle watch, const char* policy) {
  static auto* const all = new std::vector<std::unique_ptr<FaultRelay>>;
  FaultRelay* const relay = all->emplace_back(new FaultRelay(watch, policy)).get();
  // If a fault has come first, nothing is queued yet, and the first call will raise it.
  std::ignore = anyccl_comm_set_fault_handler(comm, handle, relay);
  return relay;
}

bool FaultRelay::knows_this_thread() const {
  return last_thread_.load() == thread_number() && raised_by_last_use_.load() == faults_raised();
}

void FaultRelay::note_use() {
  if (knows_this_thread()) return;
  raised_by_last_use_ = faults_raised();
  only_main_thread_ = nb::cast<bool>(watch_.attr("note_use")());
  last_thread_ = thread_number();
}

void FaultRelay::handle(void* context, const anyccl_fault* fault) {
  const auto& self = *static_cast<const FaultRelay*>(context);
  if (fault->spoils_results == 0 || python_has_ended()) return;
  try {
    self.relay(*fault);
  } catch (const std::exception&) {
    self.give_up(*fault, "the process is out of memory or threads");
  }
}

// The monitor must not wait for the GIL itself, because the thread that holds it may be waiting for the GPU. Such a
// thread runs Python's pending calls as soon as it returns, but only if it is the main thread.
void FaultRelay::relay(const anyccl_fault& fault) const {
  // The exit aborts the calls of daemon threads, whose results nobody will use.
  const auto is_caused_by_exit = [&] { return python_is_exiting() && fault.status == ANYCCL_ABORTED; };
  if (policy_ == "exit" && !is_caused_by_exit())
    report_unraised_fault(fault.message, "ANYCCL_ON_FAULT is 'exit'", true);
  const Delivery delivery{watch_, fault.status, fault.message, {fault.ranks, fault.ranks + fault.rank_count}};
  const bool only_main = only_main_thread_.load();
  if (delivery.run_on_new_thread(only_main ? kShortWaitForGil : base::Clock::duration(kLongWaitForGil))) return;
  if (python_is_exiting()) {
    if (!is_caused_by_exit()) give_up(fault, "Python is exiting");
  } else if (!delivery.run_on_main_thread() || !only_main) {
    give_up(fault, "a thread is blocked while it holds the GIL");
  }
}

void FaultRelay::give_up(const anyccl_fault& fault, const char* reason) const {
  const bool program_knows = faults_raised() != raised_by_last_use_.load() && last_raised_status.load() == fault.status;
  if (!program_knows) report_unraised_fault(fault.message, reason, policy_ != "raise");
}

}  // namespace anyccl::python
