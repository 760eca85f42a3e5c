#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "anyccl/anyccl.h"

namespace anyccl::cli::bench {

// Pseudo-random inputs whose reduction is the same in any order, because they are small whole numbers. So any rank can
// check any library's result without hearing from the others. They repeat with a prime period, to be cheap to make.
class Pattern {
 public:
  Pattern(anyccl_dtype dtype, anyccl_op op, int ranks, uint64_t seed)
      : dtype_(dtype), op_(op), ranks_(ranks), seed_(seed) {}

  // With the input of `rank`, from its element `first`.
  void fill(std::span<std::byte> buffer, int rank, size_t first) const;

  // How many elements differ from that input, or from the reduction of all inputs.
  size_t count_wrong_copies(std::span<const std::byte> buffer, int rank, size_t first) const;
  size_t count_wrong_reductions(std::span<const std::byte> buffer, size_t first) const;

 private:
  uint32_t input(int rank, size_t index) const;
  double reduction(size_t index) const;
  template <class Expected>
  size_t count_wrong(std::span<const std::byte> buffer, double tolerance, Expected expected) const;

  anyccl_dtype dtype_;
  anyccl_op op_;
  int ranks_;
  uint64_t seed_;
};

}  // namespace anyccl::cli::bench
