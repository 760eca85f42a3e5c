// Compares each instruction set's kernels with the reference, bit for bit.
#include "runtime/reduce/reduce.hpp"

#include <gmock/gmock.h>

#include <numeric>

#include "base/hash.hpp"
#include "support/numbers.hpp"
#include "support/platform.hpp"

namespace anyccl::test {
namespace {

using runtime::CpuKernels;
using Columns = std::vector<std::vector<uint64_t>>;  // The bits of each rank's elements.

class Reduce : public testing::TestWithParam<const CpuKernels*> {
 protected:
  static std::vector<uint64_t> fold(anyccl_dtype dtype, anyccl_op op, const Columns& inputs, size_t offset = 0,
                                    bool streaming = false) {
    const size_t count = inputs[0].size();
    std::vector<std::vector<std::byte>> buffers(inputs.size() + 2,
                                                std::vector<std::byte>(offset + count * width_of(dtype)));
    std::vector<const void*> sources;
    for (size_t rank = 0; rank < inputs.size(); ++rank) {
      for (size_t i = 0; i < count; ++i) store_bits(buffers[rank].data() + offset, i, dtype, inputs[rank][i]);
      sources.push_back(buffers[rank].data() + offset);
    }
    std::byte* const out = buffers[inputs.size()].data() + offset;
    runtime::fold(
        *GetParam(), dtype, op,
        {sources.data(), static_cast<int>(sources.size()), count, out, buffers.back().data() + offset, streaming});
    EXPECT_EQ(buffers[inputs.size()], buffers.back());
    std::vector<uint64_t> results(count);
    for (size_t i = 0; i < count; ++i) results[i] = load_bits(out, i, dtype);
    return results;
  }

  static void expect_reference(anyccl_dtype dtype, const Columns& inputs, size_t offset = 0, bool streaming = false) {
    for (const anyccl_op op : {ANYCCL_SUM, ANYCCL_PROD, ANYCCL_MAX, ANYCCL_MIN, ANYCCL_AVG}) {
      const std::vector<uint64_t> results = fold(dtype, op, inputs, offset, streaming);
      std::vector<uint64_t> row(inputs.size());
      for (size_t i = 0; i < results.size(); ++i) {
        for (size_t rank = 0; rank < row.size(); ++rank) row[rank] = inputs[rank][i];
        ASSERT_EQ(results[i], reference_fold(dtype, op, row))
            << anyccl_dtype_name(dtype) << " " << anyccl_op_name(op) << " of " << testing::PrintToString(row);
      }
    }
  }

  // The result must be the same in the vector loop and in the scalar tail.
  static void expect_bits(anyccl_dtype dtype, anyccl_op op, const std::vector<uint64_t>& row, uint64_t expected) {
    Columns inputs;
    for (const uint64_t bits : row) inputs.emplace_back(67, bits);
    EXPECT_THAT(fold(dtype, op, inputs), testing::Each(expected))
        << anyccl_dtype_name(dtype) << " " << anyccl_op_name(op);
  }
};

TEST_P(Reduce, EveryPairOfEightBitValues) {
  Columns inputs(2);
  for (uint64_t pair = 0; pair < 65536; ++pair) {
    inputs[0].push_back(pair / 256);
    inputs[1].push_back(pair % 256);
  }
  for (const anyccl_dtype dtype : {ANYCCL_I8, ANYCCL_U8, ANYCCL_F8E4M3, ANYCCL_F8E5M2}) expect_reference(dtype, inputs);
}

TEST_P(Reduce, EverySixteenBitValueWithRandomPartners) {
  Columns inputs(3);
  for (uint64_t bits = 0; bits < 65536; ++bits) {
    inputs[0].push_back(bits);
    inputs[1].push_back(bits ^ (base::mix(1, bits) & 0x8fff));  // Of a similar size, so that rounding matters.
    inputs[2].push_back(bits % 2 == 0 ? 0 : base::mix(2, bits) % 65536);
  }
  for (const anyccl_dtype dtype : {ANYCCL_F16, ANYCCL_BF16}) expect_reference(dtype, inputs);
}

TEST_P(Reduce, RandomBitsAtAnyLengthAlignmentAndRankCount) {
  for (uint64_t seed = 0; seed < 600; ++seed) {
    if (!in_sample(seed)) continue;
    const uint64_t random = base::mix(3, seed);
    const auto dtype = static_cast<anyccl_dtype>(seed % 12);
    Columns inputs(1 + random % 9, std::vector<uint64_t>((random >> 8) % 400));
    uint64_t state = random;
    for (std::vector<uint64_t>& column : inputs) {
      for (uint64_t& bits : column) bits = (state = base::mix(state, 1)) >> (64 - 8 * width_of(dtype));
    }
    expect_reference(dtype, inputs, (random >> 24) % 2 == 0 ? (random >> 32) % 64 : 0, (random >> 40) % 2 == 0);
  }
}

TEST_P(Reduce, TheCasesThatTheManualSpellsOut) {
  expect_bits(ANYCCL_F32, ANYCCL_SUM, {0xffc12345, 0x3f800000}, 0x7fc00000);
  expect_bits(ANYCCL_F32, ANYCCL_MAX, {0x3f800000, 0x7f800001, 0x7f800000}, 0x7fc00000);
  expect_bits(ANYCCL_F32, ANYCCL_MIN, {0, 0x80000000}, 0x80000000);
  expect_bits(ANYCCL_F32, ANYCCL_MAX, {0x80000000, 0}, 0);
  expect_bits(ANYCCL_F32, ANYCCL_SUM, {0x80000000, 0x80000000}, 0x80000000);
  expect_bits(ANYCCL_F32, ANYCCL_SUM, {0x4b800000, 0x3f800000, 0xcb800000}, 0);  // (2^24 + 1) - 2^24, left to right.
  expect_bits(ANYCCL_BF16, ANYCCL_SUM, {0x4380, 0x3f80, 0x3f80}, 0x4381);        // 256 + 1 + 1, rounded once.
  expect_bits(ANYCCL_F16, ANYCCL_SUM, {0x7bff, 0x7bff}, 0x7c00);
  expect_bits(ANYCCL_F16, ANYCCL_AVG, {0x7bff, 0x7bff}, 0x7bff);
  expect_bits(ANYCCL_F8E4M3, ANYCCL_SUM, {0xfe, 0xfe}, 0xfe);
  expect_bits(ANYCCL_F8E5M2, ANYCCL_SUM, {0x7b, 0x7b}, 0x7b);
  expect_bits(ANYCCL_F8E5M2, ANYCCL_SUM, {0x7c, 0x3c}, 0x7c);
  expect_bits(ANYCCL_I32, ANYCCL_SUM, {0x7fffffff, 1}, 0x80000000);
  expect_bits(ANYCCL_I8, ANYCCL_AVG, {0xfc, 0xff}, 0xfe);  // -5 / 2 is -2.
}

TEST_P(Reduce, CopiesAnyLengthAtAnyAlignment) {
  std::vector<uint8_t> from(600);
  std::iota(from.begin(), from.end(), uint8_t{1});
  for (size_t bytes = 64; bytes < 400; bytes += 7) {
    for (size_t offset = 0; offset < 70; offset += 3) {
      std::vector<uint8_t> to(from.size());
      std::vector<uint8_t> expected(from.size());
      std::copy_n(&from[5], bytes, &expected[offset]);
      GetParam()->copy(&to[offset], &from[5], bytes, offset % 2 == 0);
      ASSERT_EQ(to, expected);
    }
  }
}

#if defined(__x86_64__)
bool upper_halves_are_clear() {
  bool clear = false;
  asm volatile(
      ".irp n, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
      "vorps %%ymm\\n, %%ymm0, %%ymm0\n"
      ".endr\n"
      "vextractf128 $1, %%ymm0, %%xmm0\n"
      "vptest %%xmm0, %%xmm0\n"
      "vzeroupper"
      : "=@ccz"(clear)
      :
      : "xmm0", "memory");
  return clear;
}

TEST_P(Reduce, LeavesTheVectorRegistersFitForSseCode) {
  if (!__builtin_cpu_supports("avx")) GTEST_SKIP() << "this processor has no wide registers";
  const std::vector<uint8_t> in(1024, 0x31);
  std::vector<uint8_t> out(in.size());
  const std::vector<const void*> sources(2, in.data());
  upper_halves_are_clear();
  for (int type = 0; type < 12; ++type) {
    const auto dtype = static_cast<anyccl_dtype>(type);
    for (size_t count = 0; count <= 100; ++count) {
      GetParam()->fold(dtype, ANYCCL_SUM, {sources.data(), 2, count, out.data()});
      ASSERT_TRUE(upper_halves_are_clear()) << count << " of " << anyccl_dtype_name(dtype);
    }
  }
  GetParam()->copy(out.data(), in.data(), in.size(), false);
  EXPECT_TRUE(upper_halves_are_clear());
}
#endif

TEST_P(Reduce, TwoCopiesInOneLoopMayShareABuffer) {
  for (const size_t bytes : {64U, 100U, 512U, 513U, 4099U}) {
    for (const size_t offset : {0U, 1U, 16U, 63U}) {
      std::vector<uint8_t> received(bytes);
      std::vector<uint8_t> next(bytes);
      for (size_t i = 0; i < bytes; ++i) {
        received[i] = static_cast<uint8_t>(i % 251);
        next[i] = static_cast<uint8_t>(~received[i]);
      }
      std::vector<uint8_t> buffer = received;
      std::vector<uint8_t> out(offset + bytes);
      GetParam()->copy_two({out.data() + offset, buffer.data()}, {buffer.data(), next.data()}, bytes);
      EXPECT_THAT(std::span(out).subspan(offset), testing::ElementsAreArray(received));
      EXPECT_EQ(buffer, next);
    }
  }
}

// Between two ranks, the result goes into the very buffer from which the peer's last result is being copied.
TEST_P(Reduce, AFoldMayOverwriteTheSourceOfACopyInItsLoop) {
  constexpr size_t kRoom = 1040;  // That is a whole number of cache lines.
  for (const size_t count : {1U, 16U, 67U, 1021U}) {
    for (const size_t offset : {0U, 1U, 15U}) {
      std::vector<int> input(count);
      std::vector<int> buffer(count);
      std::vector<int> expected(2 * kRoom);
      for (size_t i = 0; i < count; ++i) {
        input[i] = static_cast<int>(i + 1);
        buffer[i] = expected[offset + i] = -input[i];
        expected[kRoom + offset + i] = 2 * input[i];
      }
      std::vector<int> out(expected.size());
      const std::array<const void*, 2> sources = {input.data(), input.data()};
      const runtime::Copy copy = {&out[offset], buffer.data()};
      GetParam()->fold(ANYCCL_I32, ANYCCL_SUM,
                       {.sources = sources.data(),
                        .source_count = 2,
                        .count = count,
                        .out = &out[kRoom + offset],
                        .second_out = buffer.data(),
                        .streaming = true,
                        .copies = &copy,
                        .copy_count = 1});
      EXPECT_EQ(out, expected);
      EXPECT_THAT(std::span(expected).subspan(kRoom + offset, count), testing::ElementsAreArray(buffer));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Reduce, testing::ValuesIn(runtime::supported_kernels()),
                         [](const auto& test) { return test.param->name; });

}  // namespace
}  // namespace anyccl::test
