// The two ways in which kernels read and write the caller's buffers. Both exchange the same messages, so each rank can
// choose the one that suits its own buffers.
//
// A load has two steps, fetch() and complete(), so that a kernel can start many loads before it waits for the first.
#pragma once

#include "anyccl/device/copy.hpp"
#include "device/direct/arguments.hpp"

#if defined(ANYCCL_ON_HOST)
#define ANYCCL_OUTLINED inline
#else
#define ANYCCL_OUTLINED __attribute__((device, noinline)) inline
#endif

namespace anyccl::device::direct {

// What a kernel writes in place of results that it has given up on. These bits are NaN in every floating-point format.
ANYCCL_DEVICE Pack nan_pack() { return {{~0U, ~0U, ~0U, ~0U}}; }

// Choosing between values keeps the compiler from choosing between their addresses, which would put them in memory.
ANYCCL_DEVICE uint32_t choose(bool takes_first, uint32_t first, uint32_t second) {
  return takes_first ? first : second;
}
ANYCCL_DEVICE Pack choose(bool takes_first, Pack first, Pack second) {
  ANYCCL_UNROLL
  for (unsigned i = 0; i < 4; ++i) second.words[i] = choose(takes_first, first.words[i], second.words[i]);
  return second;
}

// The part of a slice that a block is working on. Packs are numbered from its start, in 32 bits.
struct Span {
  char* data;
  uint32_t bytes;

  ANYCCL_DEVICE bool has(uint32_t pack) const { return pack * kPackBytes < bytes; }
  ANYCCL_DEVICE char* at(uint32_t pack) const { return data + size_t{pack} * kPackBytes; }
  ANYCCL_DEVICE uint32_t bytes_from(uint32_t pack) const { return bytes - pack * kPackBytes; }
};

// Returns the span that begins `offset` bytes into the slice. No block reaches beyond its first GiB.
ANYCCL_DEVICE Span span_of(const Slice& slice, uint64_t offset) {
  constexpr uint64_t kLongest = 1 << 30;
  const uint64_t left = slice.bytes > offset ? slice.bytes - offset : 0;
  return {reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(slice.data) + offset),
          static_cast<uint32_t>(left < kLongest ? left : kLongest)};
}

// A collective touches each part of the caller's buffers about once. These two tell the cache to evict such data first,
// which leaves it to the staging areas.
#if defined(__CUDA_ARCH__)
ANYCCL_DEVICE Pack load_once(const void* at) {
  Pack pack;
  asm volatile("ld.global.cs.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(pack.words[0]), "=r"(pack.words[1]), "=r"(pack.words[2]), "=r"(pack.words[3])
               : "l"(at)
               : "memory");
  return pack;
}
ANYCCL_DEVICE void store_once(void* at, Pack pack) {
  asm volatile("st.global.cs.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(at), "r"(pack.words[0]), "r"(pack.words[1]),
               "r"(pack.words[2]), "r"(pack.words[3])
               : "memory");
}
#else
ANYCCL_DEVICE Pack load_once(const void* at) { return load_pack(at); }
ANYCCL_DEVICE void store_once(void* at, Pack pack) { store_pack(at, pack); }
#endif

// For slices that consist of whole, aligned packs.
struct Aligned {
  using Fetched = Pack;

  static ANYCCL_DEVICE Pack fetch(Span span, uint32_t pack) {
    return span.has(pack) ? load_once(span.at(pack)) : Pack{};
  }
  static ANYCCL_DEVICE Pack complete(Span /*span*/, const Pack& fetched) { return fetched; }
  static ANYCCL_DEVICE void store(Span span, uint32_t pack, Pack value) {
    if (span.has(pack)) store_once(span.at(pack), value);
  }
};

#if defined(__CUDA_ARCH__)

// NVIDIA's GPUs have no unaligned loads or stores, and narrow ones are slow. An unaligned pack straddles two aligned
// ones. So a load takes both and shifts them. It may read up to 15 bytes beyond either end of the slice, which cannot
// fault, since they lie in the same aligned 16 bytes as a part of it.
//
// A store must not touch those bytes. Neighbouring threads store neighbouring packs, so each takes the end of the pack
// before its own from its neighbour, and stores one aligned pack. Only the two ends of a warp need narrow stores.

// Returns the 16 bytes that begin `skipped` bytes into the concatenation of two packs.
ANYCCL_DEVICE Pack shift(const Pack& low, const Pack& high, unsigned skipped) {
  uint32_t words[] = {low.words[0],  low.words[1],  low.words[2],  low.words[3],
                      high.words[0], high.words[1], high.words[2], high.words[3]};
  ANYCCL_UNROLL
  for (unsigned i = 0; i < 6; ++i) words[i] = choose((skipped & 8) != 0, words[i + 2], words[i]);
  ANYCCL_UNROLL
  for (unsigned i = 0; i < 5; ++i) words[i] = choose((skipped & 4) != 0, words[i + 1], words[i]);
  Pack result;
  ANYCCL_UNROLL
  for (unsigned i = 0; i < 4; ++i)
    asm("shf.r.wrap.b32 %0, %1, %2, %3;" : "=r"(result.words[i]) : "r"(words[i]), "r"(words[i + 1]), "r"(8 * skipped));
  return result;
}

// Stores the bytes from `begin` up to `end` of a pack, whose place is the aligned address `at`.
ANYCCL_DEVICE void store_bytes(char* at, const Pack& value, unsigned begin, unsigned end) {
  ANYCCL_UNROLL
  for (unsigned i = 0; i < 4; ++i) {
    if (4 * i >= begin && 4 * i + 4 <= end)
      asm volatile("st.global.b32 [%0], %1;" ::"l"(at + 4 * i), "r"(value.words[i]) : "memory");
  }
  ANYCCL_KEEP_ROLLED
  for (unsigned byte = begin; byte < end; ++byte) {
    if (byte % 4 == 0) byte = end & ~3U;
    const uint32_t low = choose((byte & 4) != 0, value.words[1], value.words[0]);
    const uint32_t high = choose((byte & 4) != 0, value.words[3], value.words[2]);
    const uint32_t bits = ((byte & 8) != 0 ? high : low) >> (byte % 4 * 8);
    if (byte < end) asm volatile("st.global.b8 [%0], %1;" ::"l"(at + byte), "r"(bits) : "memory");
  }
}

// Threads of a warp may get here from different places, so a neighbour counts only if its address shows that it has the
// whole pack before this one.
//
// The pack comes as four words, because a struct would be passed through local memory.
ANYCCL_OUTLINED void store_unaligned(char* at, unsigned bytes, uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  const Pack value = {{a, b, c, d}};
  unsigned active;
  unsigned lane;
  asm volatile("activemask.b32 %0;" : "=r"(active));
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  const auto from_previous = [&](uint32_t word) ANYCCL_INLINED {
    asm volatile("shfl.sync.up.b32 %0, %0, 1, 0, %1;" : "+r"(word) : "r"(active));
    return word;
  };
  const auto address = reinterpret_cast<uintptr_t>(at);
  const auto offset = static_cast<unsigned>(address % kPackBytes);
  const uint64_t end = bytes >= kPackBytes ? address + kPackBytes : 0;
  const uint64_t previous_end =
      from_previous(static_cast<uint32_t>(end)) | uint64_t{from_previous(static_cast<uint32_t>(end >> 32))} << 32;
  Pack previous;
  ANYCCL_UNROLL
  for (unsigned i = 0; i < 4; ++i) previous.words[i] = from_previous(value.words[i]);
  const bool joins = (active << 1 >> lane & 1) != 0 && previous_end == address;
  unsigned joined;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, %2; }"
               : "=r"(joined)
               : "r"(joins ? 1U : 0U), "r"(active));

  const unsigned last = offset + (bytes < kPackBytes ? bytes : kPackBytes);
  Pack part = choose(offset != 0, shift(previous, value, kPackBytes - offset), value);
  char* place = at - offset;
  unsigned begin = joins ? 0 : offset;
  unsigned stop = last < kPackBytes ? last : kPackBytes;
  if (stop - begin == kPackBytes) {
    store_once(place, part);
    begin = stop;
  }
  // The first thread's narrow stores and the last one's share one pass of this loop.
  ANYCCL_KEEP_ROLLED
  for (bool has_tail = last > kPackBytes && (joined >> 1 >> lane & 1) == 0; has_tail || begin != stop; begin = stop) {
    if (begin == stop) {
      part = shift(value, value, kPackBytes - offset);
      place += kPackBytes;
      begin = 0;
      stop = last - kPackBytes;
      has_tail = false;
    }
    store_bytes(place, part, begin, stop);
  }
}

// For slices of any length and alignment.
struct Unaligned {
  struct Fetched {
    Pack low;
    Pack high;
  };

  static ANYCCL_DEVICE Fetched fetch(Span span, uint32_t pack) {
    const unsigned offset = offset_of(span);
    const char* const at = span.at(pack) - offset;
    const bool straddles = offset != 0 && (pack + 1) * kPackBytes < span.bytes + offset;
    return {span.has(pack) ? load_once(at) : Pack{}, straddles ? load_pack(at + kPackBytes) : Pack{}};
  }
  static ANYCCL_DEVICE Pack complete(Span span, const Fetched& fetched) {
    return shift(fetched.low, fetched.high, offset_of(span));
  }
  static ANYCCL_DEVICE void store(Span span, uint32_t pack, Pack value) {
    if (!span.has(pack)) return;
    if (offset_of(span) == 0 && span.bytes_from(pack) >= kPackBytes) return store_once(span.at(pack), value);
    store_unaligned(span.at(pack), span.bytes_from(pack), value.words[0], value.words[1], value.words[2],
                    value.words[3]);
  }

 private:
  static ANYCCL_DEVICE unsigned offset_of(Span span) {
    return static_cast<unsigned>(reinterpret_cast<uintptr_t>(span.data) % kPackBytes);
  }
};

#else

// For slices of any length and alignment. AMD's GPUs and the host can load and store a pack at any address.
struct Unaligned {
  using Fetched = Pack;

  static ANYCCL_DEVICE Pack fetch(Span span, uint32_t pack) {
    if (!span.has(pack)) return {};
    if (span.bytes_from(pack) < kPackBytes) return load_end(span.at(pack), span.bytes_from(pack));
    Pack value;
    __builtin_memcpy(&value, span.at(pack), sizeof value);
    return value;
  }
  static ANYCCL_DEVICE Pack complete(Span /*span*/, const Pack& fetched) { return fetched; }
  static ANYCCL_DEVICE void store(Span span, uint32_t pack, Pack value) {
    if (!span.has(pack)) return;
    if (span.bytes_from(pack) < kPackBytes) return store_end(span.at(pack), span.bytes_from(pack), value);
    __builtin_memcpy(span.at(pack), &value, sizeof value);
  }

 private:
  static ANYCCL_OUTLINED Pack load_end(const char* at, unsigned bytes) { return load_part(at, bytes); }
  static ANYCCL_OUTLINED void store_end(char* at, unsigned bytes, Pack value) { store_part(at, bytes, value); }
};

#endif

template <class Access>
ANYCCL_DEVICE Pack load(Span span, uint32_t pack) {
  return Access::complete(span, Access::fetch(span, pack));
}

}  // namespace anyccl::device::direct
