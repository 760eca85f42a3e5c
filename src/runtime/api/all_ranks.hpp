#pragma once

#include <future>
#include <vector>

namespace anyccl::runtime {

// Makes one object for each of the ranks that a single thread drives. `make(i)` blocks until all ranks have called it,
// so each call gets a thread of its own. If any call fails, no object is kept.
template <class Handle, class Make>
void make_for_all_ranks(int size, Handle** out, Make make) {
  using Made = decltype(make(size_t{0}));
  std::vector<std::future<Made>> futures;
  futures.reserve(static_cast<size_t>(size));
  for (size_t i = 0; i < static_cast<size_t>(size); ++i) futures.push_back(std::async(std::launch::async, make, i));
  std::vector<Made> made;
  made.reserve(futures.size());
  for (auto& future : futures) made.push_back(future.get());
  for (size_t i = 0; i < made.size(); ++i) out[i] = made[i].release();
}

}  // namespace anyccl::runtime
