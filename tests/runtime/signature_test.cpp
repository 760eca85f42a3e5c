#include "runtime/core/signature.hpp"

#include <gtest/gtest.h>

#include <set>

namespace anyccl::runtime {
namespace {

using SignatureBytes = std::array<uint8_t, sizeof(Signature)>;

// `shm` compares only fingerprints, so a collision here would be a mismatch that nobody notices.
TEST(Signature, ChangingAnyOneOrTwoBitsChangesTheFingerprint) {
  const Signature usual = signature_of({.kind = ANYCCL_ALL_REDUCE, .count = 4096, .dtype = ANYCCL_BF16});
  std::set<uint64_t> seen = {usual.fingerprint()};
  constexpr size_t kBits = 8 * sizeof(Signature);
  for (size_t first = 0; first < kBits; ++first) {
    for (size_t second = first; second < kBits; ++second) {
      auto bytes = std::bit_cast<SignatureBytes>(usual);
      bytes[first / 8] ^= static_cast<uint8_t>(1 << (first % 8));
      if (second != first) bytes[second / 8] ^= static_cast<uint8_t>(1 << (second % 8));
      ASSERT_TRUE(seen.insert(std::bit_cast<Signature>(bytes).fingerprint()).second) << first << " and " << second;
    }
  }
}

TEST(Signature, BytesThatMakeNoSenseAreAnUnknownCall) {
  for (const size_t field : {offsetof(Signature, kind), offsetof(Signature, collective), offsetof(Signature, dtype),
                             offsetof(Signature, op)}) {
    SignatureBytes bytes{};
    bytes[field] = 0xff;
    EXPECT_EQ(describe(std::bit_cast<Signature>(bytes)), "an unknown call");
  }
}

}  // namespace
}  // namespace anyccl::runtime
