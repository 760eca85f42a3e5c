#pragma once

#include <memory>
#include <vector>

#include "runtime/core/thread_policy.hpp"

namespace anyccl::runtime {

// anyccl's own threads for large calls. They start when they are first needed, spin for a moment after each task, and
// then sleep. Only one thread at a time may use the pool.
class ThreadPool {
 public:
  ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  // Starts threads until there are `count` with the caller's. It returns fewer if the system refuses one.
  size_t grow_to(size_t count);
  // Replaces the threads with new ones, which inherit the caller's CPUs. One stays if the system refuses its successor.
  void restart();
  // Calls the task once for each index below `count`, for which the pool must have grown.
  void run(size_t count, ParallelTask task, void* argument);

 private:
  class Worker;
  // Returns null if the system refuses the thread.
  static std::shared_ptr<Worker> start_worker(size_t index);

  std::vector<std::shared_ptr<Worker>> workers_;
};

}  // namespace anyccl::runtime
