#include "runtime/backends/direct/kernels.hpp"

#include <algorithm>
#include <bit>

#include "base/text.hpp"
#include "runtime/gpu/own_kernels.hpp"
#include "runtime/norm/norm.hpp"

namespace anyccl::runtime::direct {
namespace {

constexpr std::array kCommonDtypes = {ANYCCL_F32, ANYCCL_BF16, ANYCCL_F16};

bool is_fused(Kernel kernel) { return kernel == Kernel::ll_fused || kernel == Kernel::staged_fused; }

}  // namespace

Kernels::Kernels(Gpu& gpu, size_t ranks)
    : messages_(own_kernel(gpu, "messages", "common")),
      ll_messages_(own_kernel(gpu, "ll_messages", "common")),
      has_pdl_(uses_pdl(gpu, "common")) {
  constexpr std::array kNames = {"ll_combine", "ll_move", "staged", "zero_copy", "ll_fused", "staged_fused"};
  const std::string module = base::concat("ranks", std::bit_ceil(std::max<size_t>(ranks, 2)));
  for (size_t i = 0; i < variants_.size(); ++i) {
    const auto load = [&](const char* variant, const std::string& from) {
      return own_kernel(gpu, base::concat(kNames[i], "_", variant), from);
    };
    const auto kernel = static_cast<Kernel>(i);
    Variants& variants = variants_[i];
    variants.unaligned = load("unaligned", is_fused(kernel) ? "common" : module);
    if (!is_fused(kernel)) variants.aligned = load("aligned", module);
    if (!is_fused(kernel) && kernel != Kernel::ll_move) variants.any = load("any", module);
    if (!is_fused(kernel) && kernel != Kernel::ll_combine) continue;
    for (const anyccl_dtype dtype : kCommonDtypes)
      variants.typed[static_cast<size_t>(dtype)] = load(traits(dtype).name, module);
  }
  check_norm_possible(gpu);
}

void* Kernels::for_collective(Kernel kernel, const device::direct::Arguments& call, bool aligned) const {
  const Variants& variants = variants_[static_cast<size_t>(kernel)];
  const bool reduces = call.action == device::direct::Action::reduce;
  const bool is_scaled_sum = call.op == ANYCCL_AVG && std::has_single_bit(static_cast<unsigned>(call.size));
  if (reduces && ((call.op != ANYCCL_SUM && !is_scaled_sum) || std::ranges::count(kCommonDtypes, call.dtype) == 0))
    return variants.any;
  if (!aligned) return variants.unaligned;
  const bool is_typed =
      is_fused(kernel) || (kernel == Kernel::ll_combine && reduces && !is_scaled_sum && call.hops == 1);
  return is_typed ? variants.typed[static_cast<size_t>(call.dtype)] : variants.aligned;
}

}  // namespace anyccl::runtime::direct
