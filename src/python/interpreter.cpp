#include "python/interpreter.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <thread>
#include <vector>

namespace anyccl::python {
namespace {

using namespace std::chrono_literals;

std::atomic<int> calls_under_way = 0;
std::atomic<pthread_t> exiting_thread = 0;
std::atomic<bool> finalised = false;

bool another_thread_is_exiting() {
  const pthread_t exiting = exiting_thread.load();
  return exiting != 0 && exiting != pthread_self();
}

// Lets a background thread find out that Ctrl-C was pressed while the main thread is stuck in native code.
//
// Python's SIGINT handler only sets a flag for the main thread, so a handler of ours goes in front of it and notes the
// time. After a press, a pending call is queued as a probe. The main thread runs it as soon as it executes Python, in
// which case it also handles the signal itself. If the probe has not run after 50 ms, the main thread is stuck.
class CtrlCDetector {
 public:
  using Clock = std::chrono::steady_clock;

  // A press before `since` was meant for an earlier call, and is ignored.
  static bool main_thread_missed_ctrl_c(Clock::time_point since) {
    const PyGILState_STATE state = PyGILState_Ensure();
    const bool stuck = check(since);
    PyGILState_Release(state);
    return stuck;
  }

 private:
  static bool check(Clock::time_point since) {
    const nanobind::module_ signals = nanobind::module_::import_("signal");
    if (!signals.attr("getsignal")(SIGINT).is(signals.attr("default_int_handler"))) return false;
    install();
    if (probe_pending) return Clock::now() - probed_at >= 50ms;
    if (pressed_at.load() <= std::max(since, probed_at)) return false;
    const auto answer = [](void*) {
      probe_pending = false;
      return 0;
    };
    probed_at = Clock::now();
    probe_pending = Py_AddPendingCall(answer, nullptr) == 0;
    return false;
  }

  static void install() {
    struct sigaction action = {};
    sigaction(SIGINT, nullptr, &action);
    if ((action.sa_flags & SA_SIGINFO) != 0 || action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) return;
    if (next_handler == nullptr) next_handler = action.sa_handler;
    // Ours is installed only in front of the first handler that was seen. A later one may chain to ours, and calling it
    // from ours would then recurse.
    if (action.sa_handler != next_handler) return;
    action.sa_handler = [](int signal) {
      pressed_at = Clock::now();
      next_handler(signal);
    };
    sigaction(SIGINT, &action, nullptr);
  }

  static inline void (*next_handler)(int) = nullptr;
  static inline constinit std::atomic<Clock::time_point> pressed_at;
  static inline constinit Clock::time_point probed_at;
  static inline bool probe_pending = false;  // Whether the main thread has yet to run the last probe.
};

thread_local bool ctrl_c_interrupts = false;
constinit thread_local CtrlCDetector::Clock::time_point call_began;

void run_exit_actions();

std::vector<std::weak_ptr<ExitAction>>& exit_actions() {
  static auto* const actions = [] {
    Py_AtExit(run_exit_actions);
    pthread_atfork(nullptr, nullptr, [] {
      calls_under_way = 0;
      exiting_thread = 0;
    });
    return new std::vector<std::weak_ptr<ExitAction>>;
  }();
  return *actions;
}

void run_exit_actions() {
  finalised = true;
  if (calls_under_way.load() > 0) return;
  for (const std::weak_ptr<ExitAction>& entry : exit_actions()) {
    if (const std::shared_ptr<ExitAction> action = entry.lock()) (*action)();
  }
}

}  // namespace

WithoutGil::WithoutGil() {
  if (ctrl_c_interrupts) call_began = CtrlCDetector::Clock::now();
  ++calls_under_way;
  state_ = PyEval_SaveThread();
}

WithoutGil::~WithoutGil() {
  if (another_thread_is_exiting()) {
    --calls_under_way;
    for (;;) pause();
  }
  PyEval_RestoreThread(state_);
  --calls_under_way;
}

int python_interrupts(void* /*unused*/) {
  if (another_thread_is_exiting()) return 1;
  // Only the main thread handles signals, and the library's own threads must stay out of Python.
  if (gettid() != getpid()) return ctrl_c_interrupts && CtrlCDetector::main_thread_missed_ctrl_c(call_began) ? 1 : 0;
  const PyGILState_STATE state = PyGILState_Ensure();
  const bool raised = PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
  PyGILState_Release(state);
  return raised ? 1 : 0;
}

void interrupt_on_ctrl_c() { ctrl_c_interrupts = true; }

// The count comes first, so that begin_exit() either waits for this thread or is seen by it.
void enter_python(const std::function<void()>& action) {
  ++calls_under_way;
  if (!python_is_exiting()) {
    const PyGILState_STATE state = PyGILState_Ensure();
    action();
    PyGILState_Release(state);
  }
  --calls_under_way;
}

void reenter_python(const std::function<void()>& action) {
  if (exiting_thread.load() != pthread_self() || Py_IsInitialized() == 0) return enter_python(action);
  const nanobind::gil_scoped_acquire gil;
  action();
}

bool python_is_exiting() { return exiting_thread.load() != 0; }

bool python_has_ended() { return finalised.load(); }

void begin_exit() {
  exiting_thread = pthread_self();
  const nanobind::gil_scoped_release released;
  const auto deadline = std::chrono::steady_clock::now() + 2s;
  while (calls_under_way.load() > 0 && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(2ms);
}

void run_at_exit(const std::shared_ptr<ExitAction>& action) {
  std::erase_if(exit_actions(), [](const std::weak_ptr<ExitAction>& entry) { return entry.expired(); });
  exit_actions().push_back(action);
}

}  // namespace anyccl::python
