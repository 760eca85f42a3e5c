#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace anyccl::release {

// Calls `work(i)` for each i below `count`, on at most `most_threads` threads. If a call throws, no more calls begin,
// and the exception is rethrown.
template <class Work>
void for_each_on_threads(size_t count, size_t most_threads, Work work) {
  std::atomic<size_t> next = 0;
  const auto serve = [&] {
    try {
      for (size_t i = next++; i < count; i = next++) work(i);
    } catch (...) {
      next = count;
      throw;
    }
  };
  const size_t threads = std::min(count, most_threads);
  std::vector<std::future<void>> helpers;
  for (size_t i = 1; i < threads; ++i) helpers.push_back(std::async(std::launch::async, serve));
  serve();
  for (std::future<void>& helper : helpers) helper.get();
}

// The same for CPU-bound work, which gains nothing from more threads than there are cores.
template <class Work>
void for_each_in_parallel(size_t count, Work work, size_t most_threads = 4) {
  for_each_on_threads(count, std::min<size_t>(most_threads, std::thread::hardware_concurrency()), work);
}

}  // namespace anyccl::release
