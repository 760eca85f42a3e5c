// The operations of platform.hpp for NVIDIA's GPUs from sm_70 on. They are written in inline PTX, which needs no CUDA
// toolkit and is not affected by fast-math flags.
#ifndef ANYCCL_DEVICE_NVIDIA_HPP_
#define ANYCCL_DEVICE_NVIDIA_HPP_

namespace anyccl::device {
inline namespace on_nvidia {

#define ANYCCL_SPECIAL_REGISTER(function, name)   \
  ANYCCL_DEVICE unsigned function() {             \
    unsigned value;                               \
    asm("mov.u32 %0, %%" name ";" : "=r"(value)); \
    return value;                                 \
  }
#define ANYCCL_DIMENSIONS(name)                 \
  ANYCCL_SPECIAL_REGISTER(name##_x, #name ".x") \
  ANYCCL_SPECIAL_REGISTER(name##_y, #name ".y") \
  ANYCCL_SPECIAL_REGISTER(name##_z, #name ".z")
namespace special {
ANYCCL_DIMENSIONS(tid)
ANYCCL_DIMENSIONS(ntid)
ANYCCL_DIMENSIONS(ctaid)
ANYCCL_DIMENSIONS(nctaid)
}  // namespace special
#undef ANYCCL_DIMENSIONS
#undef ANYCCL_SPECIAL_REGISTER

#if defined(ANYCCL_FLAT_GRID)  // The includer promises that the y and z dimensions are 1.
ANYCCL_DEVICE unsigned thread_index() { return special::tid_x(); }
ANYCCL_DEVICE unsigned thread_count() { return special::ntid_x(); }
ANYCCL_DEVICE unsigned block_index() { return special::ctaid_x(); }
ANYCCL_DEVICE unsigned block_count() { return special::nctaid_x(); }
#else
ANYCCL_DEVICE unsigned thread_index() {
  return special::tid_x() + special::ntid_x() * (special::tid_y() + special::ntid_y() * special::tid_z());
}
ANYCCL_DEVICE unsigned thread_count() { return special::ntid_x() * special::ntid_y() * special::ntid_z(); }
ANYCCL_DEVICE unsigned block_index() {
  return special::ctaid_x() + special::nctaid_x() * (special::ctaid_y() + special::nctaid_y() * special::ctaid_z());
}
ANYCCL_DEVICE unsigned block_count() { return special::nctaid_x() * special::nctaid_y() * special::nctaid_z(); }
#endif

// These avoid the `.aligned` barriers, because the threads of a warp may leave a spin loop at different times.
ANYCCL_DEVICE void sync_block() { asm volatile("barrier.sync 0;" ::: "memory"); }

ANYCCL_DEVICE bool all_in_block(bool mine, uint32_t* /*failed*/) {
  unsigned all;
  asm volatile("{ .reg .pred p, q; setp.ne.u32 p, %1, 0; barrier.red.and.pred q, 0, p; selp.u32 %0, 1, 0, q; }"
               : "=r"(all)
               : "r"(mine ? 1U : 0U)
               : "memory");
  return all != 0;
}

template <class T>
ANYCCL_DEVICE T& block_memory() {
  static __attribute__((shared)) T storage;
  return storage;
}

#define ANYCCL_ATOMICS(Word, bits, reg)                                                                         \
  ANYCCL_DEVICE Word load_relaxed(const Word* at) {                                                             \
    Word value;                                                                                                 \
    asm volatile("ld.relaxed.sys.global.b" bits " %0, [%1];" : "=" reg(value) : "l"(at) : "memory");            \
    return value;                                                                                               \
  }                                                                                                             \
  ANYCCL_DEVICE void store_relaxed(Word* at, Word value) {                                                      \
    asm volatile("st.relaxed.sys.global.b" bits " [%0], %1;" ::"l"(at), reg(value) : "memory");                 \
  }                                                                                                             \
  ANYCCL_DEVICE Word fetch_add(Word* at, Word value) {                                                          \
    asm volatile("atom.relaxed.sys.global.add.u" bits " %0, [%1], %0;" : "+" reg(value) : "l"(at) : "memory");  \
    return value;                                                                                               \
  }                                                                                                             \
  ANYCCL_DEVICE Word exchange(Word* at, Word value) {                                                           \
    asm volatile("atom.relaxed.sys.global.exch.b" bits " %0, [%1], %0;" : "+" reg(value) : "l"(at) : "memory"); \
    return value;                                                                                               \
  }                                                                                                             \
  ANYCCL_DEVICE Word compare_exchange(Word* at, Word expected, Word value) {                                    \
    asm volatile("atom.relaxed.sys.global.cas.b" bits " %0, [%1], %2, %0;"                                      \
                 : "+" reg(value)                                                                               \
                 : "l"(at), reg(expected)                                                                       \
                 : "memory");                                                                                   \
    return value;                                                                                               \
  }
ANYCCL_ATOMICS(uint32_t, "32", "r")
ANYCCL_ATOMICS(uint64_t, "64", "l")
#undef ANYCCL_ATOMICS

ANYCCL_DEVICE void store_release(uint64_t* at, uint64_t value) {
  asm volatile("st.release.sys.global.b64 [%0], %1;" ::"l"(at), "l"(value) : "memory");
}
ANYCCL_DEVICE void add_release(uint64_t* at, uint64_t value) {
  asm volatile("red.release.sys.global.add.u64 [%0], %1;" ::"l"(at), "l"(value) : "memory");
}
// A relaxed store is enough, because what earlier kernels wrote is already visible to peers. The fence of a release
// would cost about a microsecond.
ANYCCL_DEVICE void announce(uint64_t* at, uint64_t value) { store_relaxed(at, value); }

// On NVIDIA, polling with acquire loads is cheaper than a fence after the last poll.
ANYCCL_DEVICE uint64_t poll(const uint64_t* at) {
  uint64_t value;
  asm volatile("ld.acquire.sys.global.b64 %0, [%1];" : "=l"(value) : "l"(at) : "memory");
  return value;
}
ANYCCL_DEVICE void after_polls() {}

ANYCCL_DEVICE void fence(Scope scope) {
  if (scope == Scope::block) {
    asm volatile("fence.acq_rel.cta;" ::: "memory");
  } else if (scope == Scope::gpu) {
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
  } else {
    asm volatile("fence.acq_rel.sys;" ::: "memory");
  }
}

ANYCCL_DEVICE uint64_t nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}
ANYCCL_DEVICE void pause(uint32_t /*spins*/) {}

ANYCCL_DEVICE Pack load_pack(const void* at) {
  Pack pack;
  asm volatile("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(pack.words[0]), "=r"(pack.words[1]), "=r"(pack.words[2]), "=r"(pack.words[3])
               : "l"(at)
               : "memory");
  return pack;
}
ANYCCL_DEVICE void store_pack(void* at, Pack pack) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(at), "r"(pack.words[0]), "r"(pack.words[1]),
               "r"(pack.words[2]), "r"(pack.words[3])
               : "memory");
}

ANYCCL_DEVICE Line load_line(const Line* at) {
  Line line;
  asm volatile("ld.relaxed.sys.global.v2.b64 {%0, %1}, [%2];" : "=l"(line.low), "=l"(line.high) : "l"(at) : "memory");
  return line;
}
ANYCCL_DEVICE void store_line(Line* at, Line line) {
  asm volatile("st.relaxed.sys.global.v2.b64 [%0], {%1, %2};" ::"l"(at), "l"(line.low), "l"(line.high) : "memory");
}

#define ANYCCL_ARITHMETIC(function, name)               \
  ANYCCL_DEVICE float function(float a, float b) {      \
    asm(name ".rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); \
    return a;                                           \
  }                                                     \
  ANYCCL_DEVICE double function(double a, double b) {   \
    asm(name ".rn.f64 %0, %0, %1;" : "+d"(a) : "d"(b)); \
    return a;                                           \
  }
ANYCCL_ARITHMETIC(add, "add")
ANYCCL_ARITHMETIC(multiply, "mul")
ANYCCL_ARITHMETIC(divide, "div")
#undef ANYCCL_ARITHMETIC

ANYCCL_DEVICE float square_root(float value) {
  asm("sqrt.rn.f32 %0, %0;" : "+f"(value));
  return value;
}

#define ANYCCL_HAS_HALF
ANYCCL_DEVICE float from_half(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
ANYCCL_DEVICE uint16_t to_half(float value) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

}  // namespace on_nvidia
}  // namespace anyccl::device

#endif
