#include "python/interpreter.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

namespace anyccl::python {
namespace {

using namespace std::chrono_literals;

std::atomic<int> calls_under_way = 0;
std::atomic<pthread_t> exiting_thread = 0;

bool another_thread_is_exiting() {
  const pthread_t exiting = exiting_thread.load();
  return exiting != 0 && exiting != pthread_self();
}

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
  if (calls_under_way.load() > 0) return;
  for (const std::weak_ptr<ExitAction>& entry : exit_actions()) {
    if (const std::shared_ptr<ExitAction> action = entry.lock()) (*action)();
  }
}

}  // namespace

WithoutGil::WithoutGil() {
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
  if (gettid() != getpid()) return 0;
  const PyGILState_STATE state = PyGILState_Ensure();
  const bool raised = PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
  PyGILState_Release(state);
  return raised ? 1 : 0;
}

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
