#pragma once

#include <array>

#include "device/direct/arguments.hpp"
#include "runtime/core/types.hpp"
#include "runtime/gpu/gpu.hpp"

namespace anyccl::runtime::direct {

// The kernels of src/device/direct/kernels.cpp, each of which has several variants.
enum class Kernel { ll_combine, ll_move, staged, zero_copy, ll_fused, staged_fused };

// The kernels for one GPU and one number of ranks. They are all loaded at once, because loading waits for running
// kernels, and later one of those may be waiting for this rank.
class Kernels {
 public:
  Kernels(Gpu& gpu, size_t ranks);

  // Returns the fastest variant for a call. Without `aligned`, its slices may have any length and alignment.
  void* for_collective(Kernel kernel, const device::direct::Arguments& call, bool aligned) const;
  void* for_messages(bool all_are_short) const { return all_are_short ? ll_messages_ : messages_; }

  bool has_pdl() const { return has_pdl_; }

 private:
  // device/direct/fold.hpp and access.hpp say what each variant takes. Not every kernel has all.
  struct Variants {
    void* any = nullptr;
    void* unaligned = nullptr;
    void* aligned = nullptr;
    std::array<void*, kDtypes.size()> typed{};
  };

  std::array<Variants, 6> variants_;
  void* messages_;
  void* ll_messages_;
  bool has_pdl_;
};

}  // namespace anyccl::runtime::direct
