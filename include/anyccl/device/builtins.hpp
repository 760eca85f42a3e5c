// The operations of platform.hpp that AMD and the host implement alike, with the compiler's builtins. On AMD these
// atomics have system scope.
#ifndef ANYCCL_DEVICE_BUILTINS_HPP_
#define ANYCCL_DEVICE_BUILTINS_HPP_

namespace anyccl::device {
inline namespace ANYCCL_PLATFORM {

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ANYCCL_ATOMICS(Word)                                                                                     \
  ANYCCL_DEVICE Word load_relaxed(const Word* at) { return __atomic_load_n(at, __ATOMIC_RELAXED); }              \
  ANYCCL_DEVICE void store_relaxed(Word* at, Word value) { __atomic_store_n(at, value, __ATOMIC_RELAXED); }      \
  ANYCCL_DEVICE Word fetch_add(Word* at, Word value) { return __atomic_fetch_add(at, value, __ATOMIC_RELAXED); } \
  ANYCCL_DEVICE Word exchange(Word* at, Word value) { return __atomic_exchange_n(at, value, __ATOMIC_RELAXED); } \
  ANYCCL_DEVICE Word compare_exchange(Word* at, Word expected, Word value) {                                     \
    __atomic_compare_exchange_n(at, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);                \
    return expected;                                                                                             \
  }
// NOLINTEND(bugprone-macro-parentheses)
ANYCCL_ATOMICS(uint32_t)
ANYCCL_ATOMICS(uint64_t)
#undef ANYCCL_ATOMICS

template <class Real>
ANYCCL_DEVICE Real add(Real a, Real b) {
  return a + b;
}
template <class Real>
ANYCCL_DEVICE Real multiply(Real a, Real b) {
  return a * b;
}
template <class Real>
ANYCCL_DEVICE Real divide(Real a, Real b) {
  return a / b;
}
ANYCCL_DEVICE float square_root(float value) { return __builtin_sqrtf(value); }

}  // namespace ANYCCL_PLATFORM
}  // namespace anyccl::device

#endif
