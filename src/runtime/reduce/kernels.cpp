// The reduction kernels, compiled once for each instruction set. docs/numerics.md specifies their results.
#include "runtime/reduce/kernels.hpp"

#include <type_traits>

#include "runtime/reduce/formats.hpp"

namespace anyccl::runtime {
namespace ANYCCL_ISA {
namespace {

constexpr size_t kCacheLine = 64;

// The unsigned integer type that is as wide as `Element`.
template <class Element>
using BitsOf = typename std::conditional_t<std::is_integral_v<Element>, std::make_unsigned<Element>,
                                           std::conditional<sizeof(Element) == 4, uint32_t, uint64_t>>::type;

template <class Element, size_t N, anyccl_op Op>
Vector<Element, N> combine(Vector<Element, N> a, Vector<Element, N> b) {
  using Values = Vector<Element, N>;
  using Bits = Vector<BitsOf<Element>, N>;
  if constexpr (Op == ANYCCL_MIN || Op == ANYCCL_MAX) {
    const Values low = a < b ? a : b;
    if constexpr (std::is_integral_v<Element>) {
      return Op == ANYCCL_MIN ? low : (a > b ? a : b);
    } else if constexpr (Op == ANYCCL_MIN) {
      // The two orders differ only for zeros of both signs and for NaN; or-ing their bits gives -0 and NaN.
      return bits_as<Values>(bits_as<Bits>(low) | bits_as<Bits>(b < a ? b : a));
    } else {
      return -combine<Element, N, ANYCCL_MIN>(-a, -b);
    }
  } else {
    // Integer results wrap around, which C++ allows only for unsigned types.
    using Operands = std::conditional_t<std::is_integral_v<Element>, Bits, Values>;
    const auto x = bits_as<Operands>(a);
    const auto y = bits_as<Operands>(b);
    return bits_as<Values>(Op == ANYCCL_PROD ? x * y : x + y);
  }
}

template <class Element, size_t N, anyccl_op Op>
Vector<Element, N> finish(Vector<Element, N> value, int ranks) {
  using Values = Vector<Element, N>;
  if constexpr (std::is_floating_point_v<Element>) {
    if constexpr (Op == ANYCCL_AVG) value /= static_cast<Element>(ranks);
    // Which payload survives depends on operand order and on the processor, so none does.
    // NOLINTNEXTLINE(misc-redundant-expression)
    return value == value ? value : Values{} + static_cast<Element>(__builtin_nanf(""));
  } else if constexpr (Op != ANYCCL_AVG) {
    return value;
  } else if constexpr (sizeof(Element) == 8) {
    return value / static_cast<Element>(ranks);
  } else {
    // Dividing as doubles is exact for integers of up to 32 bits, and unlike integer division it has vector
    // instructions.
    for (size_t lane = 0; lane < N; ++lane)
      value[lane] = static_cast<Element>(value[lane] / static_cast<double>(ranks));
    return value;
  }
}

// Folds blocks of Unroll vectors from element `first` while they fit before `end`, and returns where it stopped.
template <class Format, anyccl_op Op, size_t N, size_t Unroll>
[[gnu::flatten]] size_t fold_blocks(const Fold& fold, size_t first, size_t end, bool streaming) {
  using Element = typename Format::Accumulator;
  using Stored = Vector<typename Format::Stored, N>;
  // These are copied because the compiler must assume that the stores below could change `fold`.
  const void* const* const sources = fold.sources;
  const int source_count = fold.source_count;
  const int divisor = fold.divisor != 0 ? fold.divisor : source_count;
  auto* const out = static_cast<char*>(fold.out);
  auto* const second_out = static_cast<char*>(fold.second_out);

  for (; end - first >= N * Unroll; first += N * Unroll) {
    const size_t offset = first * sizeof(typename Format::Stored);
    const auto read = [&](int source, size_t u) {
      return Format::template decode<N>(
          load<Stored>(static_cast<const char*>(sources[source]) + offset + u * sizeof(Stored)));
    };
    Vector<Element, N> sums[Unroll];
#pragma GCC unroll 4
    for (size_t u = 0; u < Unroll; ++u) sums[u] = read(0, u);
    for (int source = 1; source < source_count; ++source) {
#pragma GCC unroll 4
      for (size_t u = 0; u < Unroll; ++u) sums[u] = combine<Element, N, Op>(sums[u], read(source, u));
    }
    Stored results[Unroll];
#pragma GCC unroll 4
    for (size_t u = 0; u < Unroll; ++u) {
      results[u] = Format::template encode<N>(finish<Element, N, Op>(sums[u], divisor));
    }
    if (streaming) {
#pragma GCC unroll 4
      for (size_t u = 0; u < Unroll; ++u) store_streaming(out + offset + u * sizeof(Stored), results[u]);
    } else {
#pragma GCC unroll 4
      for (size_t u = 0; u < Unroll; ++u) store(out + offset + u * sizeof(Stored), results[u]);
    }
    if (second_out != nullptr) {
#pragma GCC unroll 4
      for (size_t u = 0; u < Unroll; ++u) store(second_out + offset + u * sizeof(Stored), results[u]);
    }
  }
  return first;
}

size_t bytes_to_next_line(const void* address) { return -reinterpret_cast<uintptr_t>(address) % kCacheLine; }

template <class Format, anyccl_op Op>
void fold_as(const Fold& fold) {
  constexpr size_t kLanes = kVectorBytes / sizeof(typename Format::Accumulator);
  constexpr size_t kElementBytes = sizeof(typename Format::Stored);
  size_t done = 0;
  if (fold.count >= kLanes) {
    const size_t head = bytes_to_next_line(fold.out);
    const bool streaming = fold.streaming && head % kElementBytes == 0 && head / kElementBytes <= fold.count;
    if (streaming) done = fold_blocks<Format, Op, 1, 1>(fold, 0, head / kElementBytes, false);
    done = fold_blocks<Format, Op, kLanes, 4>(fold, done, fold.count, streaming);
    done = fold_blocks<Format, Op, kLanes, 1>(fold, done, fold.count, false);
    if (streaming) finish_streaming();
  }
  fold_blocks<Format, Op, 1, 1>(fold, done, fold.count, false);
}

template <class Format>
void fold_format(anyccl_op op, const Fold& fold) {
  switch (op) {
    case ANYCCL_SUM:
      return fold_as<Format, ANYCCL_SUM>(fold);
    case ANYCCL_PROD:
      return fold_as<Format, ANYCCL_PROD>(fold);
    case ANYCCL_MAX:
      return fold_as<Format, ANYCCL_MAX>(fold);
    case ANYCCL_MIN:
      return fold_as<Format, ANYCCL_MIN>(fold);
    case ANYCCL_AVG:
      return fold_as<Format, ANYCCL_AVG>(fold);
  }
}

void fold_any(anyccl_dtype dtype, anyccl_op op, const Fold& fold) {
  switch (dtype) {
    case ANYCCL_I8:
      return fold_format<Native<int8_t>>(op, fold);
    case ANYCCL_U8:
      return fold_format<Native<uint8_t>>(op, fold);
    case ANYCCL_I32:
      return fold_format<Native<int32_t>>(op, fold);
    case ANYCCL_U32:
      return fold_format<Native<uint32_t>>(op, fold);
    case ANYCCL_I64:
      return fold_format<Native<int64_t>>(op, fold);
    case ANYCCL_U64:
      return fold_format<Native<uint64_t>>(op, fold);
    case ANYCCL_F16:
      return fold_format<Float16>(op, fold);
    case ANYCCL_F32:
      return fold_format<Native<float>>(op, fold);
    case ANYCCL_F64:
      return fold_format<Native<double>>(op, fold);
    case ANYCCL_BF16:
      return fold_format<BFloat16>(op, fold);
    case ANYCCL_F8E4M3:
      return fold_format<Float8E4M3>(op, fold);
    case ANYCCL_F8E5M2:
      return fold_format<Float8E5M2>(op, fold);
  }
}

void fold(anyccl_dtype dtype, anyccl_op op, const Fold& what) {
  fold_any(dtype, op, what);
  leave_wide_vectors();
}

template <bool Streaming>
void copy_line(char* to, const char* from) {
#pragma GCC unroll 4
  for (size_t i = 0; i < kCacheLine; i += kVectorBytes) {
    const auto block = load<Vector<uint64_t, kVectorBytes / 8>>(from + i);
    Streaming ? store_streaming(to + i, block) : store(to + i, block);
  }
}

// The first and the last cache line are copied unaligned, and overlap the aligned lines between them.
template <bool Streaming>
void copy_lines(char* to, const char* from, size_t bytes) {
  // The processor's own prefetcher stops at each page, so we read ahead ourselves. That stops at the end of the source,
  // because a peer may be writing beyond it.
  constexpr size_t kReadAhead = Streaming ? 512 : 1024;
  size_t done = bytes_to_next_line(to);
  if (done != 0) copy_line<false>(to, from);
  for (; bytes - done >= kCacheLine; done += kCacheLine) {
    if (bytes - done > kReadAhead) __builtin_prefetch(from + done + kReadAhead);
    copy_line<Streaming>(to + done, from + done);
  }
  if (done != bytes) copy_line<false>(to + bytes - kCacheLine, from + bytes - kCacheLine);
  if (Streaming) finish_streaming();
}

void copy(void* to, const void* from, size_t bytes, bool streaming) {
  (streaming ? copy_lines<true> : copy_lines<false>)(static_cast<char*>(to), static_cast<const char*>(from), bytes);
  leave_wide_vectors();
}

}  // namespace
}  // namespace ANYCCL_ISA

const CpuKernels ANYCCL_KERNELS = {ANYCCL_ISA_NAME, ANYCCL_ISA::fold, ANYCCL_ISA::copy};

}  // namespace anyccl::runtime
