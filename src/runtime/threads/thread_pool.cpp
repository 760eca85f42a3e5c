#include "runtime/threads/thread_pool.hpp"

#include <atomic>
#include <span>
#include <system_error>

#include "base/relax.hpp"
#include "base/threads.hpp"
#include "runtime/node/layout.hpp"

namespace anyccl::runtime {

// The caller offers each worker one task, runs its own, and then takes back each offer that is still open and runs that
// task too. So a worker that is asleep or has lost its core delays nobody, unless it has already begun.
class alignas(kLinePair) ThreadPool::Worker {
 public:
  explicit Worker(int index) : index_(index) {}

  void offer(ParallelTask task, void* argument) {
    task_ = task;
    argument_ = argument;
    announce(State::offered);
  }
  bool try_to_run() {
    State expected = State::offered;
    if (!state_.compare_exchange_strong(expected, State::running, std::memory_order_acquire)) return false;
    task_(argument_, index_);
    state_.store(State::idle, std::memory_order_release);
    return true;
  }
  void wait_until_idle() const {
    for (unsigned spins = 0; state_.load(std::memory_order_acquire) != State::idle; ++spins)
      spins < kSpinsBeforeYield ? base::relax_cpu() : std::this_thread::yield();
  }
  void stop() { announce(State::stopped); }

  void serve() {
    while (wait_for_news() != State::stopped) try_to_run();
  }

 private:
  enum class State : uint32_t { idle, offered, running, stopped };
  static constexpr unsigned kSpinsBeforeYield = 4096;
  static constexpr std::chrono::microseconds kSpinFor{200};

  void announce(State state) {
    state_.store(state, std::memory_order_release);
    doorbell_.ring();
  }

  State wait_for_news() {
    base::Clock::time_point start = base::Clock::now();
    for (;;) {
      const bool sleeps = base::Clock::now() - start > kSpinFor;
      const uint32_t armed = sleeps ? doorbell_.arm() : 0;
      const State state = state_.load(std::memory_order_relaxed);
      if (state == State::offered || state == State::stopped) return state;
      sleeps ? doorbell_.sleep(armed, std::chrono::hours(1)) : base::relax_cpu();
      // The caller may have taken its offer back by now, but the next one is likely to come soon.
      if (sleeps) start = base::Clock::now();
    }
  }

  std::atomic<State> state_{State::idle};
  Doorbell doorbell_{};
  int index_;
  ParallelTask task_ = nullptr;
  void* argument_ = nullptr;
};

ThreadPool::ThreadPool() = default;

// Nothing waits for the threads, so this also works in a forked child, which does not have them.
ThreadPool::~ThreadPool() {
  for (const std::shared_ptr<Worker>& worker : workers_) worker->stop();
}

std::shared_ptr<ThreadPool::Worker> ThreadPool::start_worker(size_t index) {
  auto worker = std::make_shared<Worker>(static_cast<int>(index));
  try {
    base::start_background_thread("anyccl-worker", [worker] { worker->serve(); });
  } catch (const std::system_error&) {
    return nullptr;
  }
  return worker;
}

size_t ThreadPool::grow_to(size_t count) {
  workers_.reserve(count);
  while (workers_.size() + 1 < count) {
    std::shared_ptr<Worker> worker = start_worker(workers_.size() + 1);
    if (!worker) return workers_.size() + 1;
    workers_.push_back(std::move(worker));
  }
  return count;
}

void ThreadPool::restart() {
  for (size_t i = 0; i < workers_.size(); ++i) {
    if (const std::shared_ptr<Worker> successor = start_worker(i + 1)) std::exchange(workers_[i], successor)->stop();
  }
}

void ThreadPool::run(size_t count, ParallelTask task, void* argument) {
  const std::span workers = std::span(workers_).first(count - 1);
  for (const std::shared_ptr<Worker>& worker : workers) worker->offer(task, argument);
  task(argument, 0);
  for (const std::shared_ptr<Worker>& worker : workers) worker->try_to_run();
  for (const std::shared_ptr<Worker>& worker : workers) worker->wait_until_idle();
}

}  // namespace anyccl::runtime
