// The operations of platform.hpp for plain C++. A thread that simply calls a kernel acts as a grid of one block with
// one thread, and launch_on_host runs larger grids.
#ifndef ANYCCL_DEVICE_HOST_HPP_
#define ANYCCL_DEVICE_HOST_HPP_

#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "anyccl/device/builtins.hpp"

namespace anyccl::device {
inline namespace on_host {

// What the threads of one block share.
class HostBlock {
 public:
  static constexpr size_t kMemoryBytes = 48 << 10;

  HostBlock(unsigned index, unsigned blocks, unsigned threads) : index_(index), blocks_(blocks), threads_(threads) {}

  unsigned index() const { return index_; }
  unsigned blocks() const { return blocks_; }
  unsigned threads() const { return threads_; }

  // A barrier for the block's threads, which returns whether all of them passed true.
  bool vote(bool mine) {
    if (threads_ == 1) return mine;
    std::unique_lock lock(mutex_);
    all_so_far_ = all_so_far_ && mine;
    if (++arrived_ == threads_) {
      outcome_ = all_so_far_;
      all_so_far_ = true;
      arrived_ = 0;
      ++round_;
      changed_.notify_all();
    } else {
      changed_.wait(lock, [&, round = round_] { return round_ != round; });
    }
    return outcome_;
  }

  void* memory() {
    const std::lock_guard lock(mutex_);
    memory_.resize(kMemoryBytes);
    return memory_.data();
  }

 private:
  unsigned index_;
  unsigned blocks_;
  unsigned threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  unsigned arrived_ = 0;
  unsigned round_ = 0;
  bool all_so_far_ = true;
  bool outcome_ = true;
  std::vector<char> memory_;
};

struct HostThread {
  HostBlock* block = nullptr;
  unsigned index = 0;
};
inline thread_local HostThread this_host_thread;

inline HostBlock& host_block() {
  thread_local HostBlock alone(0, 1, 1);
  return this_host_thread.block != nullptr ? *this_host_thread.block : alone;
}

// Runs `kernel()` on blocks * threads threads at once, and returns when all have ended.
template <class Kernel>
void launch_on_host(unsigned blocks, unsigned threads, const Kernel& kernel) {
  std::deque<HostBlock> grid;
  std::vector<std::thread> running;
  running.reserve(size_t{blocks} * threads);
  for (unsigned index = 0; index < blocks; ++index) {
    HostBlock* block = &grid.emplace_back(index, blocks, threads);
    for (unsigned thread = 0; thread < threads; ++thread) {
      running.emplace_back([&kernel, block, thread] {
        this_host_thread = {block, thread};
        kernel();
      });
    }
  }
  for (std::thread& thread : running) thread.join();
}

inline unsigned thread_index() { return this_host_thread.index; }
inline unsigned thread_count() { return host_block().threads(); }
inline unsigned block_index() { return host_block().index(); }
inline unsigned block_count() { return host_block().blocks(); }

inline void sync_block() { host_block().vote(true); }
inline bool all_in_block(bool mine, uint32_t* /*failed*/) { return host_block().vote(mine); }

template <class T>
T& block_memory() {
  static_assert(sizeof(T) <= HostBlock::kMemoryBytes);
  return *static_cast<T*>(host_block().memory());
}

inline void store_release(uint64_t* at, uint64_t value) { __atomic_store_n(at, value, __ATOMIC_RELEASE); }
inline void add_release(uint64_t* at, uint64_t value) { __atomic_fetch_add(at, value, __ATOMIC_RELEASE); }
inline void announce(uint64_t* at, uint64_t value) { store_release(at, value); }
inline uint64_t poll(const uint64_t* at) { return __atomic_load_n(at, __ATOMIC_ACQUIRE); }
inline void after_polls() {}
inline void fence(Scope /*scope*/) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

inline uint64_t nanoseconds() {
  return static_cast<uint64_t>(std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count());
}

inline void pause(uint32_t spins) {
  if (spins < 4096) return std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::microseconds(20));
}

inline Pack load_pack(const void* at) {
  Pack pack;
  std::memcpy(&pack, at, sizeof pack);
  return pack;
}
inline void store_pack(void* at, Pack pack) { std::memcpy(at, &pack, sizeof pack); }

inline Line load_line(const Line* at) { return {poll(&at->low), poll(&at->high)}; }
inline void store_line(Line* at, Line line) {
  store_release(&at->low, line.low);
  store_release(&at->high, line.high);
}

}  // namespace on_host
}  // namespace anyccl::device

#endif
