// A part of anyccl.hpp. It has the error class, the element types, and the views through which calls take buffers.
#ifndef ANYCCL_CPP_TYPES_HPP_
#define ANYCCL_CPP_TYPES_HPP_

#include <concepts>
#include <cstdint>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "anyccl/anyccl.h"
#include "anyccl/cpp/collective_traits.hpp"

namespace anyccl {

// What the C++ API throws where the C API would return a status other than ANYCCL_OK.
class Error : public std::runtime_error {
 public:
  Error(anyccl_status status, const std::string& message, std::vector<int> ranks = {})
      : std::runtime_error(message), status_(status), ranks_(std::move(ranks)) {}

  anyccl_status status() const noexcept { return status_; }
  // The ranks that are to blame, if any.
  const std::vector<int>& ranks() const noexcept { return ranks_; }

 private:
  anyccl_status status_;
  std::vector<int> ranks_;
};

// Throws this thread's last error as an Error, unless `status` is ANYCCL_OK.
inline void check(anyccl_status status) {
  if (status == ANYCCL_OK) [[likely]] {
    return;
  }
  std::vector<int> ranks(static_cast<size_t>(anyccl_last_error_ranks(nullptr, 0)));
  anyccl_last_error_ranks(ranks.data(), static_cast<int>(ranks.size()));
  throw Error(status, anyccl_last_error(), std::move(ranks));
}

// These hold the bits of the element types that C++20 lacks. To use a type of your own, such as __half, specialise
// DtypeOf for it.
enum class Float16 : uint16_t {};
enum class BFloat16 : uint16_t {};
enum class Float8E4M3 : uint8_t {};
enum class Float8E5M2 : uint8_t {};

template <anyccl_dtype Dtype>
using DtypeConstant = std::integral_constant<anyccl_dtype, Dtype>;

// clang-format off
template <class T> struct DtypeOf {};
template <> struct DtypeOf<signed char> : DtypeConstant<ANYCCL_I8> {};
template <> struct DtypeOf<unsigned char> : DtypeConstant<ANYCCL_U8> {};
template <> struct DtypeOf<char> : DtypeConstant<std::is_signed_v<char> ? ANYCCL_I8 : ANYCCL_U8> {};
template <> struct DtypeOf<std::byte> : DtypeConstant<ANYCCL_U8> {};
template <> struct DtypeOf<int> : DtypeConstant<ANYCCL_I32> {};
template <> struct DtypeOf<unsigned> : DtypeConstant<ANYCCL_U32> {};
template <> struct DtypeOf<long> : DtypeConstant<sizeof(long) == 8 ? ANYCCL_I64 : ANYCCL_I32> {};
template <> struct DtypeOf<unsigned long> : DtypeConstant<sizeof(long) == 8 ? ANYCCL_U64 : ANYCCL_U32> {};
template <> struct DtypeOf<long long> : DtypeConstant<ANYCCL_I64> {};
template <> struct DtypeOf<unsigned long long> : DtypeConstant<ANYCCL_U64> {};
template <> struct DtypeOf<Float16> : DtypeConstant<ANYCCL_F16> {};
template <> struct DtypeOf<float> : DtypeConstant<ANYCCL_F32> {};
template <> struct DtypeOf<double> : DtypeConstant<ANYCCL_F64> {};
template <> struct DtypeOf<BFloat16> : DtypeConstant<ANYCCL_BF16> {};
template <> struct DtypeOf<Float8E4M3> : DtypeConstant<ANYCCL_F8E4M3> {};
template <> struct DtypeOf<Float8E5M2> : DtypeConstant<ANYCCL_F8E5M2> {};
// clang-format on

// A span whose element type is known at run time. Vectors, arrays, spans and Buffers convert to it. The default is
// empty, for a buffer that this rank does not use.
template <class Void>
struct BasicView {
  Void* data = nullptr;
  size_t count = 0;
  anyccl_dtype dtype = ANYCCL_U8;

  BasicView() = default;
  BasicView(Void* first, size_t elements, anyccl_dtype type) : data(first), count(elements), dtype(type) {}

  // A temporary container is refused, because it would be gone before a queued call ran.
  template <std::ranges::contiguous_range Range, anyccl_dtype Dtype = DtypeOf<std::ranges::range_value_t<Range>>::value>
    requires std::ranges::borrowed_range<Range> &&
                 std::convertible_to<decltype(std::ranges::data(std::declval<Range&>())), Void*>
  BasicView(Range&& range) : data(std::ranges::data(range)), count(std::ranges::size(range)), dtype(Dtype) {}

  template <class Other>
    requires std::convertible_to<Other*, Void*>
  BasicView(const BasicView<Other>& other) : data(other.data), count(other.count), dtype(other.dtype) {}
};
using Input = BasicView<const void>;
using Output = BasicView<void>;

namespace detail {

template <auto Release>
struct Releaser {
  template <class T>
  void operator()(T* handle) const noexcept {
    Release(handle);
  }
};

inline void expect(bool condition, const char* function, const char* requirement) {
  if (!condition) throw Error(ANYCCL_INVALID_ARGUMENT, std::string(function) + ": " + requirement);
}

// Works out the count and type of a call with even counts from its views. It throws unless the views that this rank
// uses agree with each other.
inline std::pair<size_t, anyccl_dtype> measure(anyccl_collective kind, Input in, Output out, int ranks, bool is_root) {
  const CollectiveTraits& shape = traits(kind);
  const bool uses_in = shape.in.used_by(is_root);
  const bool uses_out = shape.out.used_by(is_root);
  const size_t in_blocks = shape.in.per_rank ? static_cast<size_t>(ranks) : 1;
  const size_t out_blocks = shape.out.per_rank ? static_cast<size_t>(ranks) : 1;
  const size_t count = uses_in ? in.count / in_blocks : out.count / out_blocks;
  if ((uses_in && in.count != count * in_blocks) || (uses_out && out.count != count * out_blocks)) [[unlikely]] {
    throw Error(ANYCCL_INVALID_ARGUMENT,
                std::string(anyccl_collective_name(kind)) + ": `in` has " + std::to_string(in.count) +
                    " elements and `out` has " + std::to_string(out.count) + ", but they must hold " +
                    std::to_string(in_blocks) + " and " + std::to_string(out_blocks) + " equal blocks");
  }
  if (uses_in && uses_out && in.dtype != out.dtype)
    expect(false, anyccl_collective_name(kind), "`in` and `out` differ in type");
  return {count, uses_in ? in.dtype : out.dtype};
}

// Whether there is a count for each rank, and the parts fit in `capacity` elements.
inline bool parts_fit(std::span<const size_t> counts, std::span<const size_t> offsets, size_t capacity, int ranks) {
  if (counts.size() != static_cast<size_t>(ranks) || (!offsets.empty() && offsets.size() != counts.size()))
    return false;
  size_t packed = 0;
  for (size_t i = 0; i < counts.size(); packed += counts[i++]) {
    const size_t offset = offsets.empty() ? packed : offsets[i];
    if (counts[i] != 0 && (offset > capacity || counts[i] > capacity - offset)) return false;
  }
  return true;
}

inline const size_t* or_null(std::span<const size_t> values) { return values.empty() ? nullptr : values.data(); }

}  // namespace detail

}  // namespace anyccl

#endif
