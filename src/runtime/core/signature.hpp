// A signature holds all that the ranks must agree on about a call. Ranks compare signatures to find a mismatch, and
// error messages and `anyccl status` print them.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstring>
#include <span>
#include <string>
#include <type_traits>

#include "base/hash.hpp"
#include "runtime/core/call.hpp"

namespace anyccl::runtime {

enum class CallKind : uint8_t {
  collective,         // The collective, send or receive that Signature::collective names.
  all_to_all_v_part,  // One part of an all_to_all_v, which its two ends compare like a send and its receive.
  all_reduce_rms_norm,
  // The set-up calls. Whatever traffic they need goes under their own signature.
  comm_create,
  comm_split,
  comm_shrink,
  comm_tune,
  mailbox_create,
  heap_create,
  unknown = 0xff,  // A peer's call that could not be read. New kinds go before this one.
};

enum class CallRoute : uint8_t { library, own_kernels };

// How a GPU back end has decided to run a call. Ranks that decide differently would wait for each other for ever.
struct Path {
  uint32_t placement = 0;  // A hash of where the buffers lie in symmetric heaps, or 0 for ordinary buffers.
  uint16_t channel = 0;    // 0 for a call that is queued directly, and n for the nth stream that has captured calls.
  CallRoute route = CallRoute::library;
  uint8_t reserved = 0;

  bool operator==(const Path&) const = default;
};

// A field that a call does not use is 0. Signatures lie in shared memory and cross the network, so a new field takes
// its bytes from `reserved` and raises kProtocolVersion. Comparing, hashing and recording then cover it by themselves.
struct Signature {
  uint64_t count = 0;  // The elements; their total if uneven; the ranks for comm_create and comm_shrink.
  CallKind kind = CallKind::collective;
  uint8_t collective = 0;
  uint8_t dtype = 0;
  uint8_t op = 0;
  int32_t root = 0;
  int32_t peer = 0;
  uint32_t list_hash = 0;  // A hash of uneven counts, or of the ranks that comm_shrink keeps.
  Path path{};
  uint64_t norm_columns = 0;
  uint32_t norm_epsilon = 0;  // The bits of the float.
  std::array<uint8_t, 12> reserved{};

  bool operator==(const Signature&) const = default;

  bool is_send() const { return collective == ANYCCL_SEND; }
  bool is_point_to_point() const { return collective == ANYCCL_SEND || collective == ANYCCL_RECV; }

  // The signature as 64-bit words, which is how it is hashed and how it is shared without a lock.
  static constexpr size_t kWords = 7;
  uint64_t word(size_t index) const {
    uint64_t value = 0;
    std::memcpy(&value, reinterpret_cast<const std::byte*>(this) + index * sizeof value, sizeof value);
    return value;
  }

  // A 64-bit hash, for places where the whole signature does not fit. It is on the path of every call, and a plain
  // collective on the host uses only the first two words. The others add nothing while they are 0.
  uint64_t fingerprint() const {
    const auto fold = [](uint64_t value, uint64_t factor) {
      return value * factor ^ static_cast<uint64_t>(__uint128_t{value} * factor >> 64);
    };
    uint64_t hash = fold(word(0), 0x9e3779b97f4a7c15) ^ fold(word(1), 0xbf58476d1ce4e5b9);
    uint64_t others = 0;
#pragma GCC unroll 8
    for (size_t i = 2; i < kWords; ++i) others |= word(i);
    if (others == 0) return hash;
    for (size_t i = 2; i < kWords; ++i) hash = base::mix(hash, word(i));
    return hash;
  }
};
static_assert(sizeof(Signature) == Signature::kWords * sizeof(uint64_t));
static_assert(std::has_unique_object_representations_v<Signature>, "padding would be hashed too");

// Fills in what only calls with uneven counts or a norm have. It is apart so that signature_of() stays small.
void add_uncommon_fields(const Call& call, Signature& signature);

inline Signature signature_of(const Call& call, Path path = {}) {
  Signature signature{.count = call.count, .peer = call.peer, .path = path};
  // The fields of the second word are stored at once. A processor cannot forward several narrow stores to one wide
  // load, so fingerprint() would otherwise stall until they had reached the cache.
  static_assert(std::endian::native == std::endian::little && offsetof(Signature, collective) == 9 &&
                offsetof(Signature, dtype) == 10 && offsetof(Signature, op) == 11 && offsetof(Signature, root) == 12);
  const uint64_t second =
      uint64_t{static_cast<uint8_t>(call.kind)} << 8 | uint64_t{static_cast<uint8_t>(call.dtype)} << 16 |
      uint64_t{static_cast<uint8_t>(call.op)} << 24 | uint64_t{static_cast<uint32_t>(call.root)} << 32;
  std::memcpy(reinterpret_cast<std::byte*>(&signature) + sizeof second, &second, sizeof second);
  if (call.uneven != nullptr || call.norm != nullptr) add_uncommon_fields(call, signature);
  return signature;
}

// The signature of the part of an all_to_all_v that goes to `peer` (ANYCCL_SEND) or comes from it (ANYCCL_RECV).
Signature part_signature(anyccl_collective direction, anyccl_dtype dtype, int peer, size_t bytes);

inline Signature create_signature(int size) {
  return {.count = static_cast<uint64_t>(size), .kind = CallKind::comm_create};
}
// Without ranks, it is that of a shrink in which they work out who is left.
Signature shrink_signature(std::span<const int> kept_ranks);

// Gives text such as "all_reduce(count=8, dtype=float32, op=sum)". It is safe on any bytes, since a signature may come
// from a process that died while writing it.
std::string describe(const Signature& signature);

}  // namespace anyccl::runtime
