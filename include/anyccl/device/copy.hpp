// Loads, stores and copies that work at any alignment.
#ifndef ANYCCL_DEVICE_COPY_HPP_
#define ANYCCL_DEVICE_COPY_HPP_

#include "anyccl/device/platform.hpp"

namespace anyccl::device {
inline namespace ANYCCL_PLATFORM {

template <unsigned Bytes>
struct __attribute__((may_alias, aligned(Bytes))) Unit {
  uint32_t words[Bytes / 4];
};

ANYCCL_DEVICE bool is_aligned(const void* at, size_t bytes) { return reinterpret_cast<uintptr_t>(at) % bytes == 0; }

// Loads a pack from global memory, of which only the first `bytes` may be read. The rest of the result is zero.
ANYCCL_DEVICE Pack load_part(const char* at, size_t bytes) {
  if (bytes >= kPackBytes && is_aligned(at, kPackBytes)) return load_pack(at);
  Pack pack = {};
  if (bytes >= kPackBytes && is_aligned(at, 4)) {
    ANYCCL_UNROLL
    for (unsigned i = 0; i < 4; ++i) pack.words[i] = reinterpret_cast<const Unit<4>*>(at)[i].words[0];
    return pack;
  }
  uint64_t low = 0;
  uint64_t high = 0;
  ANYCCL_KEEP_ROLLED
  for (unsigned i = bytes < kPackBytes ? static_cast<unsigned>(bytes) : kPackBytes; i-- > 0;) {
    high = high << 8 | low >> 56;
    low = low << 8 | static_cast<uint8_t>(at[i]);
  }
  return {{static_cast<uint32_t>(low), static_cast<uint32_t>(low >> 32), static_cast<uint32_t>(high),
           static_cast<uint32_t>(high >> 32)}};
}

// Stores the first `bytes` of a pack, or all of it if `bytes` is 16 or more, to global memory.
ANYCCL_DEVICE void store_part(char* at, size_t bytes, Pack pack) {
  if (bytes >= kPackBytes && is_aligned(at, kPackBytes)) return store_pack(at, pack);
  if (bytes >= kPackBytes && is_aligned(at, 4)) {
    ANYCCL_UNROLL
    for (unsigned i = 0; i < 4; ++i) reinterpret_cast<Unit<4>*>(at)[i].words[0] = pack.words[i];
    return;
  }
  uint64_t low = pack.words[0] | static_cast<uint64_t>(pack.words[1]) << 32;
  uint64_t high = pack.words[2] | static_cast<uint64_t>(pack.words[3]) << 32;
  ANYCCL_KEEP_ROLLED
  for (unsigned i = 0; i < bytes && i < kPackBytes; ++i) {
    at[i] = static_cast<char>(low);
    low = low >> 8 | high << 56;
    high >>= 8;
  }
}

// The block copies as many whole items as fit in `bytes`, and returns the number of bytes copied. `Item` must be an
// integer type, because clang would copy a struct through the stack.
template <class Item>
ANYCCL_DEVICE size_t copy_units(void* to, const void* from, size_t bytes) {
  using Aliased __attribute__((may_alias)) = Item;
  Aliased* const target = static_cast<Aliased*>(to);
  const Aliased* const source = static_cast<const Aliased*>(from);
  const size_t count = bytes / sizeof(Item);
  const size_t step = thread_count();
  size_t i = thread_index();
  // Four loads are issued before the first store, which hides the latency of the link.
  for (; i + 3 * step < count; i += 4 * step) {
    const Item items[] = {source[i], source[i + step], source[i + 2 * step], source[i + 3 * step]};
    ANYCCL_UNROLL
    for (unsigned k = 0; k < 4; ++k) target[i + k * step] = items[k];
  }
  for (; i < count; i += step) target[i] = source[i];
  return count * sizeof(Item);
}

// All threads of the block must call this. Either buffer may be in shared memory.
ANYCCL_DEVICE void copy_in_block(void* to, const void* from, size_t bytes) {
  size_t done = 0;
  if (is_aligned(to, kPackBytes) && is_aligned(from, kPackBytes)) {
    done = copy_units<__uint128_t>(to, from, bytes);
  } else if (is_aligned(to, 4) && is_aligned(from, 4)) {
    done = copy_units<uint32_t>(to, from, bytes);
  }
  copy_units<char>(static_cast<char*>(to) + done, static_cast<const char*>(from) + done, bytes - done);
}

}  // namespace ANYCCL_PLATFORM
}  // namespace anyccl::device

#endif
