// Element formats worked out from their definitions, by table and search. It shares nothing with the product's kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "anyccl/anyccl.h"

namespace anyccl::test {

size_t width_of(anyccl_dtype dtype);
bool is_float(anyccl_dtype dtype);
// The distance from 1 to the next value.
double epsilon_of(anyccl_dtype dtype);

uint64_t load_bits(const void* buffer, size_t index, anyccl_dtype dtype);
void store_bits(void* buffer, size_t index, anyccl_dtype dtype, uint64_t bits);

// For float types. Encoding rounds to nearest even, with the overflow and NaN of docs/numerics.md.
double decode_float(anyccl_dtype dtype, uint64_t bits);
uint64_t encode_float(anyccl_dtype dtype, double value);

// The result that docs/numerics.md specifies for one element from each rank.
uint64_t reference_fold(anyccl_dtype dtype, anyccl_op op, std::span<const uint64_t> inputs);

}  // namespace anyccl::test
