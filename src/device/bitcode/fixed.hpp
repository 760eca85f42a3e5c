// Lets the compiler keep a context's fields in registers across waits and signals, which it must otherwise assume to
// change all memory. That is safe for Triton, whose contexts are written by the host. It is not safe in general,
// because an earlier kernel may still be writing the context.
#pragma once

#if !defined(__HIP__)

template <class T>
class Fixed {
 public:
  __attribute__((device, always_inline)) operator T() const {
    if constexpr (sizeof(T) == 4) {
      return static_cast<T>(__nvvm_ldg_ui(reinterpret_cast<const unsigned*>(&value_)));
    } else {
      const auto bits = __nvvm_ldg_ull(reinterpret_cast<const unsigned long long*>(&value_));
      if constexpr (__is_pointer(T)) {
        // The cast through the global address space lets the compiler use global accesses instead of generic ones.
        return (T)(__attribute__((address_space(1))) void*)bits;
      } else {
        return bits;
      }
    }
  }

 private:
  T value_;
};

#define ANYCCL_FIXED(Type) Fixed<Type>

#endif
