// Compares anyccl_all_reduce_rms_norm and its fp8 form with docs/numerics.md, bit for bit.
#include <cmath>

#include "base/environment.hpp"
#include "base/hash.hpp"
#include "support/numbers.hpp"
#include "support/platform.hpp"

namespace anyccl::test {
namespace {

constexpr float kEpsilon = 1e-5F;
constexpr float kStaticScale = 0.007F;  // The largest results saturate with this.
constexpr int kResidual = 100;
constexpr int kWeight = 101;

using Bytes = std::vector<std::byte>;

// The ranks' inputs are eighths, so that a vendor's sum is exact too.
double value_at(int source, size_t index) {
  const uint64_t random = base::mix(static_cast<uint64_t>(source), index);
  return source < kResidual ? static_cast<double>(random % 31) / 8 - 2
                            : static_cast<double>(random >> 11) * 0x1p-51 - 2;
}

Bytes make_values(int source, size_t count, anyccl_dtype dtype) {
  Bytes bytes(count * width_of(dtype));
  for (size_t i = 0; i < count; ++i) store_bits(bytes.data(), i, dtype, encode_float(dtype, value_at(source, i)));
  return bytes;
}

// Returns the residual and the output.
std::pair<Bytes, Bytes> reference(int ranks, size_t rows, size_t columns, anyccl_dtype dtype) {
  const auto rounded = [&](double value) {
    return static_cast<float>(decode_float(dtype, encode_float(dtype, value)));
  };
  std::pair results(Bytes(rows * columns * width_of(dtype)), Bytes(rows * columns * width_of(dtype)));
  std::vector<float> row(columns);
  for (size_t first = 0; first < rows * columns; first += columns) {
    std::array<float, 512> lanes{};
    for (size_t i = 0; i < columns; ++i) {
      double sum = 0;
      for (int rank = 0; rank < ranks; ++rank) sum += value_at(rank, first + i);
      row[i] = rounded(rounded(sum) + rounded(value_at(kResidual, first + i)));
      const volatile float square = row[i] * row[i];
      lanes[i * width_of(dtype) / 16 % lanes.size()] += square;
    }
    std::array<float, 32> groups{};
    for (size_t lane = 0; lane < lanes.size(); ++lane) groups[lane % groups.size()] += lanes[lane];
    float squares = 0;
    for (const float group : groups) squares += group;
    const float scale = 1 / std::sqrt(squares / static_cast<float>(columns) + kEpsilon);
    for (size_t i = 0; i < columns; ++i) {
      store_bits(results.first.data(), first + i, dtype, encode_float(dtype, row[i]));
      store_bits(results.second.data(), first + i, dtype,
                 encode_float(dtype, row[i] * scale * rounded(value_at(kWeight, i))));
    }
  }
  return results;
}

struct Quantized {
  std::vector<uint8_t> codes;
  std::vector<float> scales;
};

Quantized quantize(const Bytes& out, size_t columns, anyccl_dtype dtype, anyccl_scaling scaling) {
  const auto value = [&](size_t i) { return static_cast<float>(decode_float(dtype, load_bits(out.data(), i, dtype))); };
  Quantized result;
  if (scaling == ANYCCL_SCALE_STATIC) result.scales = {kStaticScale};
  for (size_t first = 0; first < out.size() / width_of(dtype); first += columns) {
    float largest = 0;
    for (size_t i = first; i < first + columns; ++i) largest = std::max(largest, std::abs(value(i)));
    if (scaling == ANYCCL_SCALE_PER_ROW) result.scales.push_back(std::max(largest / 448, 1 / (448.0F * 512)));
    for (size_t i = first; i < first + columns; ++i)
      result.codes.push_back(static_cast<uint8_t>(encode_float(ANYCCL_F8E4M3, value(i) * (1 / result.scales.back()))));
  }
  return result;
}

std::vector<Platform> norm_platforms() {
  std::vector<Platform> platforms = direct_platforms();
  Platform wide = platforms[1];
  wide.name = "wide_" + wide.name;
  wide.tuning = "one_shot_to=20000,box=262144,staging=65536";
  platforms.push_back(wide);
  std::ranges::copy(unless_overridden({platform_named("shm"), platform_named("nccl"), platform_named("host_library"),
                                       platform_named("ordered_hosts")}),
                    std::back_inserter(platforms));
  return platforms;
}

class Norm : public testing::TestWithParam<Platform> {};

TEST_P(Norm, GivesTheSpecifiedBits) {
  GetParam().run(3, [](Communicator& comm) {
    constexpr size_t kRoom = 1 << 18;
    const Stream stream = comm.stream();
    std::optional<SymmetricHeap> heap;
    if (!GetParam().is_vendor() && !GetParam().is_ordered()) heap.emplace(comm, 6 * kRoom);
    const Buffer<std::byte> ordinary = heap ? Buffer<std::byte>() : comm.alloc<std::byte>(6 * kRoom);
    const std::span<std::byte> memory = !heap ? ordinary : heap->alloc<std::byte>(6 * kRoom);
    size_t variant = 0;
    for (const anyccl_dtype dtype : {ANYCCL_F32, ANYCCL_BF16, ANYCCL_F16}) {
      for (const auto& [rows, columns] : {std::pair<size_t, size_t>{0, 8},
                                          {3, 0},
                                          {1, 1},
                                          {2, 32},
                                          {5, 264},
                                          {3, 101},
                                          {1, 4096},
                                          {2, 8712},
                                          {70, 64},
                                          {13, 4096}}) {
        ++variant;
        const size_t count = rows * columns;
        const size_t bytes = count * width_of(dtype);
        const auto in = memory.subspan(variant % 4 == 3 ? width_of(dtype) : 0, bytes);
        const auto out = variant % 2 == 0 ? in : memory.subspan(kRoom, bytes);
        const auto residual = memory.subspan(2 * kRoom, bytes);
        const auto weight = memory.subspan(3 * kRoom, columns * width_of(dtype));
        comm.copy(in, std::span<const std::byte>(make_values(comm.rank(), count, dtype)), stream);
        comm.copy(residual, std::span<const std::byte>(make_values(kResidual, count, dtype)), stream);
        comm.copy(weight, std::span<const std::byte>(make_values(kWeight, columns, dtype)), stream);
        // Ranks may differ in which outputs they ask for.
        const size_t form = (variant + static_cast<size_t>(comm.rank())) % 3;
        const bool keeps_output = form == 0 || variant % 4 != 0;
        const anyccl_scaling scaling = form % 2 == 0 ? ANYCCL_SCALE_STATIC : ANYCCL_SCALE_PER_ROW;
        const std::span codes(reinterpret_cast<uint8_t*>(&memory[4 * kRoom + (variant % 7 == 0 ? 1 : 0)]), count);
        const std::span scales(reinterpret_cast<float*>(&memory[5 * kRoom]), 1 + rows);
        comm.copy(scales.first(1), std::span(&kStaticScale, 1), stream);
        const auto call = [&, rows = rows, columns = columns] {
          if (form != 0) {
            return check(anyccl_all_reduce_rms_norm_fp8(
                comm.get(), in.data(), residual.data(), weight.data(), keeps_output ? out.data() : nullptr,
                codes.data(), scales.data(), scaling, rows, columns, kEpsilon, dtype, stream));
          }
          check(anyccl_all_reduce_rms_norm(comm.get(), in.data(), residual.data(), weight.data(), out.data(), rows,
                                           columns, kEpsilon, dtype, stream));
        };
        variant % 5 == 0 ? group(call) : call();
        const auto [expected_residual, expected_out] = reference(comm.size(), rows, columns, dtype);
        SCOPED_TRACE(testing::Message() << rows << " x " << columns << " of " << dtype << " in form " << form);
        EXPECT_TRUE(download(comm, residual, stream) == expected_residual);
        EXPECT_TRUE(!keeps_output || download(comm, out, stream) == expected_out);
        if (form == 0) continue;
        const Quantized expected = quantize(expected_out, columns, dtype, scaling);
        EXPECT_TRUE(download(comm, codes, stream) == expected.codes);
        EXPECT_EQ(download(comm, scales.first(expected.scales.size()), stream), expected.scales);
      }
    }
  });
}

INSTANTIATE_TEST_SUITE_P(, Norm, testing::ValuesIn(norm_platforms()), testing::PrintToStringParamName());

TEST(NormArguments, AreCheckedBeforeAnythingIsTouched) {
  LocalRanks comms(1);
  std::vector<float> data(64, 1);
  float* const at = data.data();
  const auto error = [&](float* residual, float* weight, size_t rows, float epsilon, anyccl_dtype dtype) {
    return error_of(
        anyccl_all_reduce_rms_norm(comms[0].get(), at, residual, weight, at, rows, 4, epsilon, dtype, nullptr));
  };
  EXPECT_THAT(error(at + 16, at + 32, 2, 0, ANYCCL_I32),
              fails_with(ANYCCL_INVALID_ARGUMENT, {"all_reduce_rms_norm", "not int32"}));
  EXPECT_THAT(error(at + 16, at + 32, 2, NAN, ANYCCL_F32), fails_with(ANYCCL_INVALID_ARGUMENT, {"`epsilon`"}));
  EXPECT_THAT(error(at + 4, at + 32, 2, 0, ANYCCL_F32), fails_with(ANYCCL_INVALID_ARGUMENT, {"`residual` overlaps"}));
  EXPECT_THAT(error(at + 16, at + 20, 2, 0, ANYCCL_F32), fails_with(ANYCCL_INVALID_ARGUMENT, {"`weight` overlaps"}));
  EXPECT_THAT(error(nullptr, at + 32, 2, 0, ANYCCL_F32), fails_with(ANYCCL_INVALID_ARGUMENT, {"`residual` is null"}));
  EXPECT_THAT(error(at + 16, at + 32, SIZE_MAX / 2, 0, ANYCCL_F32), fails_with(ANYCCL_INVALID_ARGUMENT, {"overflows"}));
  const auto fp8_error = [&](void* quantized, float* scales) {
    return error_of(anyccl_all_reduce_rms_norm_fp8(comms[0].get(), at, at + 16, at + 32, nullptr, quantized, scales,
                                                   ANYCCL_SCALE_PER_ROW, 2, 4, 0, ANYCCL_F32, nullptr));
  };
  EXPECT_THAT(fp8_error(nullptr, at + 48), fails_with(ANYCCL_INVALID_ARGUMENT, {"`quantized` is null"}));
  EXPECT_THAT(fp8_error(at + 40, nullptr), fails_with(ANYCCL_INVALID_ARGUMENT, {"`scales` is null"}));
  EXPECT_THAT(fp8_error(at + 17, at + 48), fails_with(ANYCCL_INVALID_ARGUMENT, {"`quantized`", "overlaps"}));
  EXPECT_THAT(fp8_error(at + 40, at + 41), fails_with(ANYCCL_INVALID_ARGUMENT, {"`scales`", "overlaps"}));
  EXPECT_THAT(data, testing::Each(1));

  const std::span<float> all(data);
  comms[0].all_reduce_rms_norm(all.first(8), all.subspan(16, 8), all.subspan(32, 4), all.first(8), 0);
  EXPECT_THAT(all.subspan(16, 8), testing::Each(2));
  EXPECT_THAT(all.first(8), testing::Each(1));
}

}  // namespace
}  // namespace anyccl::test
