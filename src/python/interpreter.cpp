#include "python/interpreter.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <thread>
#include <utility>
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

  // A stalled call asks about every 100 ms. A press before the stall was meant for an earlier call, and is ignored.
  static bool main_thread_missed_ctrl_c() {
    constinit thread_local Clock::time_point last_asked;
    const Clock::time_point now = Clock::now();
    const Clock::time_point before = std::exchange(last_asked, now);
    bool stuck = false;
    enter_python([&] { stuck = check(now - before < 1s ? before : now - 100ms); });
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
  ++calls_under_way;
  state_ = PyGILState_Check() != 0 && !finalised.load() ? PyEval_SaveThread() : nullptr;
}

WithoutGil::~WithoutGil() {
  if (another_thread_is_exiting()) {
    --calls_under_way;
    for (;;) pause();
  }
  if (state_ != nullptr) PyEval_RestoreThread(state_);
  --calls_under_way;
}

int python_interrupts(void* /*unused*/) {
  if (another_thread_is_exiting()) return 1;
  // Only the main thread handles signals, and the library's own threads must stay out of Python.
  if (gettid() != getpid()) return 0;
  const PyGILState_STATE state = PyGILState_Ensure();
  const bool raised = PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
  PyGILState_Release(state);
  return raised ? 1 : 0;
}

int python_interrupts_any_thread(void* unused) {
  return python_interrupts(unused) != 0 || (gettid() != getpid() && CtrlCDetector::main_thread_missed_ctrl_c()) ? 1 : 0;
}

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
