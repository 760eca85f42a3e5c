// Fast hashes and random tokens for telling things apart. The hashes are not cryptographic.
#pragma once

#include <sys/random.h>

#include <cstdint>
#include <string_view>

#include "base/error.hpp"

namespace anyccl::base {

// Folds `value` into `hash` with SplitMix64's finaliser.
constexpr uint64_t mix(uint64_t hash, uint64_t value) {
  uint64_t x = (hash + 0x9e3779b97f4a7c15) ^ value;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

constexpr uint64_t hash_text(std::string_view text, uint64_t seed = 0) {
  for (const char c : text) seed = mix(seed, static_cast<unsigned char>(c));
  return seed;
}

inline uint64_t random_token() {
  uint64_t token = 0;
  while (getrandom(&token, sizeof token, 0) < 0) {
    if (errno != EINTR) throw_errno("cannot get random bytes");
  }
  return token;
}

}  // namespace anyccl::base
