#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <optional>

namespace anyccl::runtime {

// A value in shared memory that one process writes and any may read, with no lock. The counter is odd during a write,
// and a reader keeps its copy only if it saw the same even count before and after making it.
template <class Value>
class Seqlock {
 public:
  void write(const Value& value) {
    const auto words = std::bit_cast<Words>(value);
    const uint64_t count = count_.load();
    count_.store(count + 1);
    for (size_t i = 0; i < words.size(); ++i) words_[i].store(words[i], std::memory_order_release);
    count_.store(count + 2);
  }

  // Returns nothing if the value has never been written, or is being written now.
  std::optional<Value> read() const {
    const uint64_t count = count_.load();
    if (count == 0 || count % 2 != 0) return std::nullopt;
    Words words{};
    for (size_t i = 0; i < words.size(); ++i) words[i] = words_[i].load(std::memory_order_acquire);
    if (count_.load() != count) return std::nullopt;
    return std::bit_cast<Value>(words);
  }

 private:
  static constexpr size_t kWords = sizeof(Value) / sizeof(uint64_t);
  using Words = std::array<uint64_t, kWords>;

  std::atomic<uint64_t> count_;
  std::array<std::atomic<uint64_t>, kWords> words_;
};

}  // namespace anyccl::runtime
