// Portable vectors, with intrinsics only where the compiler's own choice is poor. Private to kernels.cpp.
#pragma once

#include <cstddef>
#include <cstdint>

#if defined(__x86_64__)
// GCC 12 warns about the placeholder operands in its own AVX-512 header.
#pragma GCC diagnostic push
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace anyccl::runtime::ANYCCL_ISA {

#if defined(__AVX512F__)
constexpr size_t kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr size_t kVectorBytes = 32;
#else
constexpr size_t kVectorBytes = 16;
#endif
constexpr size_t kFloatLanes = kVectorBytes / sizeof(float);

template <class Element, size_t N>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias.
  typedef Element Type __attribute__((vector_size(sizeof(Element) * N)));
};
template <class Element, size_t N>
using Vector = typename VectorOf<Element, N>::Type;

template <class To, class From>
To bits_as(From from) {
  return __builtin_bit_cast(To, from);
}

template <class Value>
Value load(const void* from) {
  Value value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class Value>
void store(void* to, Value value) {
  __builtin_memcpy(to, &value, sizeof value);
}

// `to` is aligned to the size of `value`.
template <class Value>
void store_streaming(void* to, Value value) {
#if defined(__AVX512F__)
  if constexpr (sizeof value == 64) return _mm512_stream_si512(static_cast<__m512i*>(to), bits_as<__m512i>(value));
#endif
#if defined(__AVX2__)
  if constexpr (sizeof value == 32) return _mm256_stream_si256(static_cast<__m256i*>(to), bits_as<__m256i>(value));
#endif
#if defined(__x86_64__)
  if constexpr (sizeof value == 16) return _mm_stream_si128(static_cast<__m128i*>(to), bits_as<__m128i>(value));
#endif
  store(to, value);
}

// Streaming stores are not ordered with the flag that announces them.
inline void finish_streaming() {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

// SSE code that follows is slow until the upper halves of the registers are cleared. GCC 12 forgets to clear them if a
// function ends by calling another function of the same file.
inline void leave_wide_vectors() {
#if defined(__AVX2__)
  _mm256_zeroupper();
#endif
}

template <class Narrow, size_t N>
Vector<uint32_t, N> widen(Vector<Narrow, N> value) {
  using Wide = Vector<uint32_t, N>;
#if defined(__AVX512F__)
  if constexpr (N == 16 && sizeof(Narrow) == 2) return bits_as<Wide>(_mm512_cvtepu16_epi32(bits_as<__m256i>(value)));
  if constexpr (N == 16 && sizeof(Narrow) == 1) return bits_as<Wide>(_mm512_cvtepu8_epi32(bits_as<__m128i>(value)));
#elif defined(__AVX2__)
  if constexpr (N == 8 && sizeof(Narrow) == 2) return bits_as<Wide>(_mm256_cvtepu16_epi32(bits_as<__m128i>(value)));
  if constexpr (N == 8 && sizeof(Narrow) == 1) {
    return bits_as<Wide>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(bits_as<long long>(value))));
  }
#endif
  return __builtin_convertvector(value, Wide);
}

// Every lane of `value` fits in Narrow.
template <class Narrow, size_t N>
Vector<Narrow, N> narrow(Vector<uint32_t, N> value) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (N == 8) {
    const auto whole = bits_as<__m256i>(value);
    const __m128i words = _mm_packus_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
    if constexpr (sizeof(Narrow) == 2) {
      return bits_as<Vector<Narrow, N>>(words);
    } else {
      return bits_as<Vector<Narrow, N>>(_mm_cvtsi128_si64(_mm_packus_epi16(words, words)));
    }
  }
#endif
  return __builtin_convertvector(value, Vector<Narrow, N>);
}

// The processor's float16 conversions, at full vector width.
#if defined(__AVX2__) || defined(__aarch64__)
#define ANYCCL_HARDWARE_HALF
using Halves = Vector<uint16_t, kFloatLanes>;
using Floats = Vector<float, kFloatLanes>;
#if defined(__AVX512F__)
inline Floats from_halves(Halves value) { return _mm512_cvtph_ps(bits_as<__m256i>(value)); }
// The form without a mask is a macro in unoptimised GCC builds, and there it causes a sign conversion warning.
inline Halves to_halves(Floats value) {
  return bits_as<Halves>(_mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT));
}
#elif defined(__AVX2__)
inline Floats from_halves(Halves value) { return _mm256_cvtph_ps(bits_as<__m128i>(value)); }
inline Halves to_halves(Floats value) { return bits_as<Halves>(_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT)); }
#else
inline Floats from_halves(Halves value) { return bits_as<Floats>(vcvt_f32_f16(bits_as<float16x4_t>(value))); }
inline Halves to_halves(Floats value) { return bits_as<Halves>(vcvt_f16_f32(bits_as<float32x4_t>(value))); }
#endif
#endif

}  // namespace anyccl::runtime::ANYCCL_ISA
