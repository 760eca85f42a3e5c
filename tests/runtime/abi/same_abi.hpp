// Whether two function types are called in the same way, though one has the vendor's types and the other plain ones.
#pragma once

#include <type_traits>

namespace anyccl::test {

template <class T>
constexpr bool kIsInteger = std::is_integral_v<T> || std::is_enum_v<T>;

template <class T>
concept Complete = requires { sizeof(T); } && !std::is_void_v<T>;

template <class Ours, class Theirs>
constexpr bool same_value_abi() {
  if constexpr (std::is_void_v<Ours> || std::is_void_v<Theirs>) {
    return std::is_same_v<Ours, Theirs>;
  } else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using OurTarget = std::remove_cv_t<std::remove_pointer_t<Ours>>;
    using TheirTarget = std::remove_cv_t<std::remove_pointer_t<Theirs>>;
    if constexpr (std::is_void_v<OurTarget> || !Complete<TheirTarget>) {
      return std::is_void_v<OurTarget>;
    } else {
      return same_value_abi<OurTarget, TheirTarget>();
    }
  } else if constexpr (std::is_pointer_v<Ours>) {
    return kIsInteger<Theirs> && sizeof(Theirs) == sizeof(void*);  // CUdeviceptr.
  } else {
    return sizeof(Ours) == sizeof(Theirs) && kIsInteger<Ours> == kIsInteger<Theirs> &&
           std::is_class_v<Ours> == std::is_class_v<Theirs>;
  }
}

// The comparison is written as a call, so that overload resolution picks the C function out of a header's C++
// overloads.
template <class Ours>
struct Declared;

template <class Result, class... Parameters>
struct Declared<Result(Parameters...)> {
  template <class TheirResult, class... TheirParameters>
  static constexpr bool matches(TheirResult (*)(TheirParameters...)) {
    if constexpr (sizeof...(Parameters) != sizeof...(TheirParameters)) {
      return false;
    } else {
      return same_value_abi<Result, TheirResult>() && (same_value_abi<Parameters, TheirParameters>() && ...);
    }
  }
};

static_assert(Declared<int(void*, unsigned)>::matches(static_cast<int (*)(char*, int)>(nullptr)));
static_assert(!Declared<int(int)>::matches(static_cast<int (*)(long)>(nullptr)));
static_assert(!Declared<int(int*)>::matches(static_cast<int (*)(long*)>(nullptr)));
static_assert(!Declared<int(int)>::matches(static_cast<int (*)(int, int)>(nullptr)));

}  // namespace anyccl::test
