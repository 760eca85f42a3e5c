// The operations of platform.hpp for AMD's data-centre GPUs. They use only clang's builtins, and so need no ROCm
// headers.
#ifndef ANYCCL_DEVICE_AMD_HPP_
#define ANYCCL_DEVICE_AMD_HPP_

#include "anyccl/device/builtins.hpp"

namespace anyccl::device {
inline namespace on_amd {

// Returns the grid's size in threads. The dispatch packet holds it for x, y and z in its 32-bit words 3, 4 and 5. That
// packet lies in host memory, so reading it costs a round trip over PCIe.
ANYCCL_DEVICE unsigned grid_threads(int dimension) {
  using Words = const __attribute__((address_space(4))) unsigned*;
  return ((Words)__builtin_amdgcn_dispatch_ptr())[3 + dimension];
}

#if defined(ANYCCL_FLAT_GRID)  // The includer promises that the y and z dimensions are 1.
ANYCCL_DEVICE unsigned thread_index() { return __builtin_amdgcn_workitem_id_x(); }
ANYCCL_DEVICE unsigned thread_count() { return __builtin_amdgcn_workgroup_size_x(); }
ANYCCL_DEVICE unsigned block_index() { return __builtin_amdgcn_workgroup_id_x(); }
ANYCCL_DEVICE unsigned block_count() {
// No macro tells the version of the code object, so the build does. From version 5 on, the first of the kernel's hidden
// arguments is the number of blocks.
#if defined(ANYCCL_CODE_OBJECT_VERSION) && ANYCCL_CODE_OBJECT_VERSION >= 5
  return *(const __attribute__((address_space(4))) unsigned*)__builtin_amdgcn_implicitarg_ptr();
#else
  return grid_threads(0) / thread_count();
#endif
}
#else
ANYCCL_DEVICE unsigned thread_index() {
  return __builtin_amdgcn_workitem_id_x() +
         __builtin_amdgcn_workgroup_size_x() * (__builtin_amdgcn_workitem_id_y() +
                                                __builtin_amdgcn_workgroup_size_y() * __builtin_amdgcn_workitem_id_z());
}
ANYCCL_DEVICE unsigned thread_count() {
  return __builtin_amdgcn_workgroup_size_x() * __builtin_amdgcn_workgroup_size_y() *
         __builtin_amdgcn_workgroup_size_z();
}
ANYCCL_DEVICE unsigned block_index() {
  if ((__builtin_amdgcn_workgroup_id_y() | __builtin_amdgcn_workgroup_id_z()) == 0)
    return __builtin_amdgcn_workgroup_id_x();
  asm volatile("" ::: "memory");  // This keeps the compiler from reading the packet before the test.
  const unsigned across = grid_threads(0) / __builtin_amdgcn_workgroup_size_x();
  const unsigned down = grid_threads(1) / __builtin_amdgcn_workgroup_size_y();
  return __builtin_amdgcn_workgroup_id_x() +
         across * (__builtin_amdgcn_workgroup_id_y() + down * __builtin_amdgcn_workgroup_id_z());
}
ANYCCL_DEVICE unsigned block_count() { return grid_threads(0) * grid_threads(1) * grid_threads(2) / thread_count(); }
#endif

ANYCCL_DEVICE void wait_for_memory() { asm volatile("s_waitcnt vmcnt(0)" ::: "memory"); }

// s_barrier does not wait for a wave's outstanding stores, so this waits for them first.
ANYCCL_DEVICE void sync_block() {
  wait_for_memory();
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// AMD has no barrier that also votes, and a vote in shared memory is ruled out because Triton does not reserve shared
// memory for the functions that it calls. So threads vote through a word of global memory. All blocks can share that
// word and it needs no reset, because a failure is permanent and ends every wait.
ANYCCL_DEVICE bool all_in_block(bool mine, uint32_t* failed) {
  if (!mine) store_relaxed(failed, 1U);
  sync_block();
  return load_relaxed(failed) == 0;
}

template <class T>
ANYCCL_DEVICE T& block_memory() {
  static __attribute__((shared)) T storage;
  return storage;
}

// A release writes the cache back, and must wait for that before the flag is stored. LLVM before 2026-02 drops the wait
// if it sees no access in flight, so it is repeated here.
ANYCCL_DEVICE void release() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
  wait_for_memory();
}
ANYCCL_DEVICE void store_release(uint64_t* at, uint64_t value) {
  release();
  store_relaxed(at, value);
}
ANYCCL_DEVICE void add_release(uint64_t* at, uint64_t value) {
  release();
  fetch_add(at, value);
}
// This needs a full release on AMD, where the end of an earlier kernel does not write the cache back for peers.
ANYCCL_DEVICE void announce(uint64_t* at, uint64_t value) { store_release(at, value); }

// Every acquire invalidates the caches, so polls are relaxed and a single fence follows the last one.
ANYCCL_DEVICE uint64_t poll(const uint64_t* at) { return load_relaxed(at); }
ANYCCL_DEVICE void after_polls() { __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, ""); }

ANYCCL_DEVICE void fence(Scope scope) {
  if (scope == Scope::block) {
    __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "workgroup");
  } else if (scope == Scope::gpu) {
    __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "agent");
  } else {
    __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "");
  }
  wait_for_memory();
}

ANYCCL_DEVICE uint64_t nanoseconds() {
#if defined(__gfx908__) || defined(__gfx90a__)
  constexpr uint64_t kTick = 40;
#else
  constexpr uint64_t kTick = 10;
#endif
  return __builtin_amdgcn_s_memrealtime() * kTick;
}
ANYCCL_DEVICE void pause(uint32_t /*spins*/) { __builtin_amdgcn_s_sleep(1); }

using FourWords = uint32_t __attribute__((ext_vector_type(4), may_alias));

ANYCCL_DEVICE Pack load_pack(const void* at) {
  const FourWords words = *(const __attribute__((address_space(1))) FourWords*)at;
  return {{words.x, words.y, words.z, words.w}};
}
ANYCCL_DEVICE void store_pack(void* at, Pack pack) {
  *(__attribute__((address_space(1))) FourWords*)at =
      FourWords{pack.words[0], pack.words[1], pack.words[2], pack.words[3]};
}

ANYCCL_DEVICE Line load_line(const Line* at) { return {load_relaxed(&at->low), load_relaxed(&at->high)}; }
ANYCCL_DEVICE void store_line(Line* at, Line line) {
  store_relaxed(&at->low, line.low);
  store_relaxed(&at->high, line.high);
}

#if defined(__HIP_DEVICE_COMPILE__)
#define ANYCCL_HAS_HALF
ANYCCL_DEVICE float from_half(uint16_t bits) { return static_cast<float>(__builtin_bit_cast(_Float16, bits)); }
ANYCCL_DEVICE uint16_t to_half(float value) {
  // Keeps the compiler from fusing a preceding product with the conversion, which would skip one rounding.
  asm("" : "+v"(value));
  return __builtin_bit_cast(uint16_t, static_cast<_Float16>(value));
}
#endif

}  // namespace on_amd
}  // namespace anyccl::device

#endif
