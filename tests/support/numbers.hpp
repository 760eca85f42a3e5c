// The tests' reference arithmetic. It works each format out from its definition, and shares no code with the product.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "anyccl/anyccl.h"

namespace anyccl::test {

size_t width_of(anyccl_dtype dtype);
bool is_float(anyccl_dtype dtype);
bool is_fp8(anyccl_dtype dtype);
// The distance from 1 to the next value.
double epsilon_of(anyccl_dtype dtype);

uint64_t load_bits(const void* buffer, size_t index, anyccl_dtype dtype);
void store_bits(void* buffer, size_t index, anyccl_dtype dtype, uint64_t bits);

// These take float types only. Encoding rounds to nearest even, and treats overflow and NaN as docs/numerics.md says.
double decode_float(anyccl_dtype dtype, uint64_t bits);
uint64_t encode_float(anyccl_dtype dtype, double value);

// The result that docs/numerics.md specifies for one element from each rank.
uint64_t reference_fold(anyccl_dtype dtype, anyccl_op op, std::span<const uint64_t> inputs);

}  // namespace anyccl::test
