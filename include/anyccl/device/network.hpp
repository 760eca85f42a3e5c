// Access to the ranks that only the network reaches, through NVSHMEM's device functions. To enable it, either include
// <nvshmem.h> and <nvshmemx.h> first and link libnvshmem_device.a, or define ANYCCL_DEVICE_NVSHMEM and link
// libnvshmem_device.bc.
#ifndef ANYCCL_DEVICE_NETWORK_HPP_
#define ANYCCL_DEVICE_NETWORK_HPP_

#include "anyccl/device/platform.hpp"

#if defined(_NVSHMEMX_H_)
#define ANYCCL_HAS_NETWORK true
#else

#if defined(ANYCCL_DEVICE_NVSHMEM)
#define ANYCCL_HAS_NETWORK true
#else
#define ANYCCL_HAS_NETWORK false
#endif
#if defined(ANYCCL_ON_HOST)
#define ANYCCL_IMPORT extern "C"
#else
#define ANYCCL_IMPORT extern "C" __attribute__((device))
#endif

// These are declared in our namespace, so that they do not clash with NVSHMEM's header if that is included later.
namespace anyccl::device {
inline namespace ANYCCL_PLATFORM {
ANYCCL_IMPORT void nvshmemx_putmem_block(void* to, const void* from, size_t bytes, int rank);
ANYCCL_IMPORT void nvshmemx_getmem_block(void* to, const void* from, size_t bytes, int rank);
ANYCCL_IMPORT void nvshmemx_signal_op(uint64_t* signal, uint64_t value, int op, int rank);
ANYCCL_IMPORT void nvshmem_fence();
ANYCCL_IMPORT void nvshmem_quiet();
ANYCCL_IMPORT int nvshmem_uint64_test(uint64_t* at, int compare, uint64_t value);
ANYCCL_IMPORT uint8_t nvshmem_uint8_g(const uint8_t* at, int rank);
ANYCCL_IMPORT void nvshmem_uint8_p(uint8_t* at, uint8_t value, int rank);
ANYCCL_IMPORT uint32_t nvshmem_uint32_g(const uint32_t* at, int rank);
ANYCCL_IMPORT void nvshmem_uint32_p(uint32_t* at, uint32_t value, int rank);
ANYCCL_IMPORT uint32_t nvshmem_uint32_atomic_fetch_add(uint32_t* at, uint32_t value, int rank);
ANYCCL_IMPORT uint64_t nvshmem_uint64_atomic_fetch_add(uint64_t* at, uint64_t value, int rank);
ANYCCL_IMPORT uint32_t nvshmem_uint32_atomic_swap(uint32_t* at, uint32_t value, int rank);
ANYCCL_IMPORT uint64_t nvshmem_uint64_atomic_swap(uint64_t* at, uint64_t value, int rank);
ANYCCL_IMPORT uint32_t nvshmem_uint32_atomic_compare_swap(uint32_t* at, uint32_t expected, uint32_t value, int rank);
ANYCCL_IMPORT uint64_t nvshmem_uint64_atomic_compare_swap(uint64_t* at, uint64_t expected, uint64_t value, int rank);
}  // namespace ANYCCL_PLATFORM
}  // namespace anyccl::device
#undef ANYCCL_IMPORT
#endif

namespace anyccl::device {
inline namespace ANYCCL_PLATFORM {

// Remote memory is named by this rank's own symmetric address, as NVSHMEM expects. This is a template so that a kernel
// that was built without the network refers to no symbol of NVSHMEM.
template <bool Linked>
struct Network {
  static ANYCCL_DEVICE void put(void* to, const void* from, size_t bytes, int rank) {
    if constexpr (Linked) nvshmemx_putmem_block(to, from, bytes, rank);
  }
  static ANYCCL_DEVICE void get(void* to, const void* from, size_t bytes, int rank) {
    if constexpr (Linked) nvshmemx_getmem_block(to, from, bytes, rank);
  }
  // The fence makes the signal arrive after this block's earlier puts to that rank.
  static ANYCCL_DEVICE void signal(uint64_t* at, uint64_t value, bool adds, int rank) {
    constexpr int kSet = 9;
    constexpr int kAdd = 10;
    if constexpr (Linked) {
      nvshmem_fence();
      nvshmemx_signal_op(at, value, adds ? kAdd : kSet, rank);
    }
  }
  // Adds to a signal of a rank that stores reach too. It waits for the network card, which a later store to that rank
  // would otherwise overtake.
  static ANYCCL_DEVICE void add_and_wait(uint64_t* at, uint64_t value, int rank) {
    if constexpr (Linked) {
      nvshmem_fence();
      nvshmem_uint64_atomic_fetch_add(at, value, rank);
    }
  }
  static ANYCCL_DEVICE void quiet() {
    if constexpr (Linked) nvshmem_quiet();
  }
  // On some systems, data from the network card is sure to be visible only after NVSHMEM itself has read the flag that
  // followed it. So this makes NVSHMEM test the flag, with a condition that is always true.
  static ANYCCL_DEVICE void see_arrived_data(uint64_t* flag) {
    constexpr int kAtLeast = 5;
    if constexpr (Linked) nvshmem_uint64_test(flag, kAtLeast, 0);
  }

  // This reads one word or byte at a time, because NVSHMEM's larger reads need a registered buffer as their
  // destination.
  static ANYCCL_DEVICE Pack load_part(const char* at, size_t bytes, int rank) {
    Pack pack = {};
    if constexpr (Linked) {
      const bool in_words = bytes >= kPackBytes && reinterpret_cast<uintptr_t>(at) % 4 == 0;
      for (unsigned i = 0; i < bytes && i < kPackBytes; i += in_words ? 4 : 1) {
        const uint32_t value = in_words ? nvshmem_uint32_g(reinterpret_cast<const uint32_t*>(at + i), rank)
                                        : nvshmem_uint8_g(reinterpret_cast<const uint8_t*>(at + i), rank);
        pack.words[i / 4] |= value << (i % 4 * 8);
      }
    }
    return pack;
  }
  static ANYCCL_DEVICE void store_part(char* at, size_t bytes, Pack pack, int rank) {
    if constexpr (Linked) {
      const bool in_words = bytes >= kPackBytes && reinterpret_cast<uintptr_t>(at) % 4 == 0;
      for (unsigned i = 0; i < bytes && i < kPackBytes; i += in_words ? 4 : 1) {
        const uint32_t value = pack.words[i / 4] >> (i % 4 * 8);
        if (in_words) {
          nvshmem_uint32_p(reinterpret_cast<uint32_t*>(at + i), value, rank);
        } else {
          nvshmem_uint8_p(reinterpret_cast<uint8_t*>(at + i), static_cast<uint8_t>(value), rank);
        }
      }
    }
  }

  template <class Word>
  static ANYCCL_DEVICE Word fetch_add(Word* at, Word value, int rank) {
    if constexpr (Linked && sizeof(Word) == 4) value = nvshmem_uint32_atomic_fetch_add(at, value, rank);
    if constexpr (Linked && sizeof(Word) == 8) value = nvshmem_uint64_atomic_fetch_add(at, value, rank);
    return value;
  }
  template <class Word>
  static ANYCCL_DEVICE Word exchange(Word* at, Word value, int rank) {
    if constexpr (Linked && sizeof(Word) == 4) value = nvshmem_uint32_atomic_swap(at, value, rank);
    if constexpr (Linked && sizeof(Word) == 8) value = nvshmem_uint64_atomic_swap(at, value, rank);
    return value;
  }
  template <class Word>
  static ANYCCL_DEVICE Word compare_exchange(Word* at, Word expected, Word value, int rank) {
    if constexpr (Linked && sizeof(Word) == 4) value = nvshmem_uint32_atomic_compare_swap(at, expected, value, rank);
    if constexpr (Linked && sizeof(Word) == 8) value = nvshmem_uint64_atomic_compare_swap(at, expected, value, rank);
    return value;
  }
};

}  // namespace ANYCCL_PLATFORM
}  // namespace anyccl::device

#endif
