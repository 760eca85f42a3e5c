#pragma once

#include <sched.h>

#include <array>
#include <atomic>
#include <bit>
#include <bitset>
#include <cstdint>

namespace anyccl::runtime {

using CpuSet = std::bitset<CPU_SETSIZE>;

// The CPUs on which this thread may run. The set is empty if the machine has more of them than it can hold.
inline CpuSet own_cpus() {
  cpu_set_t cpus{};
  sched_getaffinity(0, sizeof cpus, &cpus);
  return std::bit_cast<CpuSet>(cpus);
}

// A set in shared memory. A reader may see a mixture of two that were stored one after the other.
class SharedCpuSet {
 public:
  void store(const CpuSet& cpus) {
    const auto words = std::bit_cast<Words>(cpus);
    for (size_t i = 0; i < words.size(); ++i) words_[i].store(words[i], std::memory_order_relaxed);
  }
  CpuSet load() const {
    Words words{};
    for (size_t i = 0; i < words.size(); ++i) words[i] = words_[i].load(std::memory_order_relaxed);
    return std::bit_cast<CpuSet>(words);
  }

 private:
  static constexpr size_t kWords = sizeof(CpuSet) / sizeof(uint64_t);
  using Words = std::array<uint64_t, kWords>;

  std::array<std::atomic<uint64_t>, kWords> words_;
};

}  // namespace anyccl::runtime
