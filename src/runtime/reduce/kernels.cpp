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

// N elements, each widened to a lane of its accumulator.
template <class Format, anyccl_op Op, size_t N>
struct Lanes {
  using Element = typename Format::Accumulator;
  using Stored = Vector<typename Format::Stored, N>;
  using Sums = Vector<Element, N>;

  static Sums decode(Stored value) { return Format::template decode<N>(value); }
  static Sums add(Sums a, Sums b) { return combine<Element, N, Op>(a, b); }
  static Stored encode(Sums sums, int divisor) {
    return Format::template encode<N>(finish<Element, N, Op>(sums, divisor));
  }
};

// A whole vector of bfloat16, as pairs in 32-bit lanes. A shift and a mask turn the two halves of each lane into
// floats, and the results are rounded together in 16-bit lanes. No element leaves its lane, so this needs no shuffles.
template <anyccl_op Op>
struct BFloat16Pairs {
  using Stored = Vector<uint32_t, kFloatLanes>;
  using Reals = Vector<float, kFloatLanes>;
  struct Sums {
    Reals low;
    Reals high;
  };

  static Sums decode(Stored pairs) { return {bits_as<Reals>(pairs << 16), bits_as<Reals>(pairs & 0xffff0000)}; }
  static Sums add(Sums a, Sums b) {
    return {combine<float, kFloatLanes, Op>(a.low, b.low), combine<float, kFloatLanes, Op>(a.high, b.high)};
  }
  static Stored encode(Sums sums, int divisor) {
    using Words = Vector<uint16_t, 2 * kFloatLanes>;
    using SignedWords = Vector<int16_t, 2 * kFloatLanes>;
    const auto low = bits_as<Stored>(Op == ANYCCL_AVG ? sums.low / static_cast<float>(divisor) : sums.low);
    const auto high = bits_as<Stored>(Op == ANYCCL_AVG ? sums.high / static_cast<float>(divisor) : sums.high);
    const auto kept = bits_as<Words>((high & 0xffff0000) | (low >> 16));
    const auto dropped = bits_as<Words>((high << 16) | (low & 0xffff));
    // The lowest kept bit breaks a tie towards the even result. A NaN is either an input or quiet, and so shows in the
    // kept bits.
    const Words rounded = (dropped | (kept & 1)) > 0x8000 ? kept + 1 : kept;
    return bits_as<Stored>(bits_as<SignedWords>(kept & 0x7fff) > 0x7f80 ? Words{} + 0x7fc0 : rounded);
  }
};

template <class Format, anyccl_op Op>
using WideLanes = std::conditional_t<std::is_same_v<Format, BFloat16>, BFloat16Pairs<Op>,
                                     Lanes<Format, Op, kVectorBytes / sizeof(typename Format::Accumulator)>>;

template <class Stored, size_t Count>
void store_all(char* to, const Stored (&values)[Count], bool streaming) {
  if (streaming) {
#pragma GCC unroll 4
    for (size_t u = 0; u < Count; ++u) store_streaming(to + u * sizeof(Stored), values[u]);
  } else {
#pragma GCC unroll 4
    for (size_t u = 0; u < Count; ++u) store(to + u * sizeof(Stored), values[u]);
  }
}

// Folds blocks of Unroll vectors from byte `offset` while they fit before `end`, and returns where it stopped.
template <class Block, size_t Unroll>
[[gnu::flatten]] size_t fold_blocks(const Fold& given, size_t offset, size_t end, bool streaming) {
  using Stored = typename Block::Stored;
  constexpr size_t kBlockBytes = Unroll * sizeof(Stored);
  constexpr size_t kWriteAhead = 512;
  // This is copied because the compiler must assume that the stores below could change it.
  const Fold fold = given;
  const int divisor = fold.divisor != 0 ? fold.divisor : fold.source_count;
  auto* const second_out = static_cast<char*>(fold.second_out);
  const auto read = [&](const void* buffer, size_t u) {
    return load<Stored>(static_cast<const char*>(buffer) + offset + u * sizeof(Stored));
  };

  for (; end - offset >= kBlockBytes; offset += kBlockBytes) {
    Stored values[Unroll];
    for (int copy = 0; copy < fold.copy_count; ++copy) {
#pragma GCC unroll 4
      for (size_t u = 0; u < Unroll; ++u) values[u] = read(fold.copies[copy].from, u);
      store_all(static_cast<char*>(fold.copies[copy].to) + offset, values, streaming);
    }
    typename Block::Sums sums[Unroll];
#pragma GCC unroll 4
    for (size_t u = 0; u < Unroll; ++u) sums[u] = Block::decode(read(fold.sources[0], u));
    for (int source = 1; source < fold.source_count; ++source) {
#pragma GCC unroll 4
      for (size_t u = 0; u < Unroll; ++u) sums[u] = Block::add(sums[u], Block::decode(read(fold.sources[source], u)));
    }
#pragma GCC unroll 4
    for (size_t u = 0; u < Unroll; ++u) values[u] = Block::encode(sums[u], divisor);
    store_all(static_cast<char*>(fold.out) + offset, values, streaming);
    if (second_out == nullptr) continue;
    store_all(second_out + offset, values, false);
    // Peers have read these lines last, and taking them back takes long.
    if (kBlockBytes < kCacheLine || end - offset < kWriteAhead + kBlockBytes) continue;
#pragma GCC unroll 4
    for (size_t i = 0; i < kBlockBytes; i += kCacheLine) __builtin_prefetch(second_out + offset + kWriteAhead + i, 1);
  }
  return offset;
}

size_t bytes_to_next_line(const void* address) { return -reinterpret_cast<uintptr_t>(address) % kCacheLine; }

template <class Format, anyccl_op Op>
void fold_as(const Fold& fold) {
  using Wide = WideLanes<Format, Op>;
  using Single = Lanes<Format, Op, 1>;
  constexpr size_t kElementBytes = sizeof(typename Format::Stored);
  const size_t bytes = fold.count * kElementBytes;
  size_t done = 0;
  if (bytes >= sizeof(typename Wide::Stored)) {
    const size_t head = bytes_to_next_line(fold.out);
    const bool streaming = fold.streaming && head % kElementBytes == 0 && head <= bytes;
    if (streaming) done = fold_blocks<Single, 1>(fold, 0, head, false);
    done = fold_blocks<Wide, 4>(fold, done, bytes, streaming);
    done = fold_blocks<Wide, 1>(fold, done, bytes, false);
    if (streaming) finish_streaming();
  }
  fold_blocks<Single, 1>(fold, done, bytes, false);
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

// The first copy is aligned to its target's lines, which puts it up to a line ahead of the second.
void copy_two(Copy streamed, Copy cached, size_t bytes) {
  constexpr size_t kReadAhead = 512;
  auto* const to = static_cast<char*>(streamed.to);
  const auto* const from = static_cast<const char*>(streamed.from);
  auto* const other_to = static_cast<char*>(cached.to);
  const auto* const other_from = static_cast<const char*>(cached.from);
  const size_t head = bytes_to_next_line(to);
  size_t done = 0;
  copy_line<false>(to, from);
  for (; bytes - done > kReadAhead; done += kCacheLine) {
    __builtin_prefetch(from + done + kReadAhead);
    __builtin_prefetch(other_from + done + kReadAhead);
    copy_line<true>(to + head + done, from + head + done);
    copy_line<false>(other_to + done, other_from + done);
  }
  copy_lines<true>(to + done, from + done, bytes - done);
  copy_lines<false>(other_to + done, other_from + done, bytes - done);
  leave_wide_vectors();
}

}  // namespace
}  // namespace ANYCCL_ISA

const CpuKernels ANYCCL_KERNELS = {ANYCCL_ISA_NAME, ANYCCL_ISA::fold, ANYCCL_ISA::copy, ANYCCL_ISA::copy_two};

}  // namespace anyccl::runtime
