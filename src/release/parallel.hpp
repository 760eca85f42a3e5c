#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace anyccl::release {

// Calls `work(i)` for each i below `count`, on a few threads. After an exception no more calls begin, and it is
// rethrown.
template <class Work>
void for_each_in_parallel(size_t count, Work work, size_t most_threads = 4) {
  std::atomic<size_t> next = 0;
  const auto serve = [&] {
    try {
      for (size_t i = next++; i < count; i = next++) work(i);
    } catch (...) {
      next = count;
      throw;
    }
  };
  const size_t threads = std::min<size_t>({count, most_threads, std::thread::hardware_concurrency()});
  std::vector<std::future<void>> helpers;
  for (size_t i = 1; i < threads; ++i) helpers.push_back(std::async(std::launch::async, serve));
  serve();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace anyccl::release
