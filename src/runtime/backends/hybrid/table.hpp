// The tuning table says where `direct` has been measured to be faster than `vendor`, and with which settings.
// docs/tuning.md has the format of its file.
#pragma once

#include <array>
#include <bit>
#include <string>

#include "runtime/core/call.hpp"

namespace anyccl::runtime::hybrid {

// Our kernels use `symmetric` buffers and `window`s in place. The vendor's library has faster paths of its own for
// `registered` buffers and for windows.
enum class Buffers { ordinary, symmetric, registered, window };
inline constexpr std::array kBufferNames = {"ordinary", "symmetric", "registered", "window"};

// The reductions that are timed apart. A sum stands for an average too, and float16 for bfloat16.
enum class Elements { float32_sum, float16_sum, other };
inline constexpr std::array kElementNames = {"float32_sum", "float16_sum", "other"};
Elements elements_of(const Call& call);

// Size class c is from 2^c bytes to just below twice that. A set of classes has a bit for each.
inline unsigned class_of(size_t bytes) { return static_cast<unsigned>(std::bit_width(bytes | 1)) - 1; }
inline uint64_t classes_from(unsigned first, unsigned last) { return UINT64_MAX << first & UINT64_MAX >> (63 - last); }

class Table {
 public:
  // The size classes in which `direct` is used.
  uint64_t& classes(anyccl_collective kind, Buffers buffers, Elements elements) {
    return classes_[static_cast<size_t>(kind)][static_cast<size_t>(buffers)][static_cast<size_t>(elements)];
  }
  uint64_t classes(anyccl_collective kind, Buffers buffers, Elements elements) const {
    return classes_[static_cast<size_t>(kind)][static_cast<size_t>(buffers)][static_cast<size_t>(elements)];
  }

  bool is_empty() const { return !takes_messages && classes_ == decltype(classes_){}; }

  int format = 2;
  std::string settings;  // These have the form of ANYCCL_DIRECT_TUNING.
  // The two ends of a message cannot wait on different routes at once, so messages of all sizes take the same.
  bool takes_messages = false;
  // Why `direct` is not used at all. A failure that is not final is one that the next communicator may not have.
  std::string failure;
  bool failure_is_final = false;

 private:
  std::array<std::array<std::array<uint64_t, kElementNames.size()>, kBufferNames.size()>, kCollectives.size()>
      classes_{};
};

// `comment` says what was measured.
std::string to_text(const Table& table, const std::string& comment);
// Throws ANYCCL_INVALID_ARGUMENT, with the number of the wrong line, if the text is not a table.
Table from_text(std::string_view text, const std::string& path);

}  // namespace anyccl::runtime::hybrid
