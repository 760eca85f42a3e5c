#include "runtime/norm/norm.hpp"

#include <algorithm>
#include <map>

#include "base/thread_object.hpp"
#include "device/direct/norm.hpp"
#include "runtime/gpu/launch.hpp"
#include "runtime/gpu/own_kernels.hpp"
#include "runtime/reduce/ieee_mode.hpp"

namespace anyccl::runtime {
namespace {

constexpr size_t kMostBlocks = 65536;

void* kernel_on(Gpu& gpu, bool whole_packs) {
  auto& known = base::thread_object<std::map<const Gpu*, std::array<void*, 2>>>();
  std::array<void*, 2>& kernels = known[&gpu];
  if (kernels[0] == nullptr) kernels = {own_kernel(gpu, "unaligned", "norm"), own_kernel(gpu, "aligned", "norm")};
  return kernels[whole_packs ? 1 : 0];
}

}  // namespace

device::direct::Norm norm_arguments(const Call& call) {
  const Norm& norm = *call.norm;
  return {.residual = static_cast<char*>(norm.residual),
          .weight = static_cast<const char*>(norm.weight),
          .out = norm.keeps_output ? static_cast<char*>(call.out) : nullptr,
          .quantized = static_cast<char*>(norm.quantized),
          .scales = norm.scales,
          .rows = norm.rows,
          .columns = norm.columns,
          .epsilon = norm.epsilon,
          .scales_each_row = norm.scaling == ANYCCL_SCALE_PER_ROW ? 1U : 0U,
          .rows_at_a_time = 0};
}

bool has_whole_packs(const Call& call) {
  const auto aligned = [](const void* buffer) { return device::is_aligned(buffer, device::kPackBytes); };
  return aligned(call.out) && aligned(call.norm->residual) && aligned(call.norm->weight) &&
         device::is_aligned(call.norm->quantized, device::kPackBytes / traits(call.dtype).bytes) &&
         call.norm->columns * traits(call.dtype).bytes % device::kPackBytes == 0;
}

void check_norm_possible(Device& device) {
  if (Gpu* gpu = device.as_gpu()) kernel_on(*gpu, true);
}

void run_norm(Device& device, const Call& call) {
  if (call.count == 0) return;
  device::direct::Arguments arguments = {};
  arguments.own_source.data = static_cast<char*>(call.out);
  arguments.dtype = call.dtype;
  arguments.norm = norm_arguments(call);
  if (Gpu* gpu = device.as_gpu()) {
    const Gpu::Scope scope(gpu);
    const Grid grid{static_cast<unsigned>(std::min(call.norm->rows, kMostBlocks)), device::direct::kThreads};
    launch_kernel(*gpu, kernel_on(*gpu, has_whole_packs(call)), grid, &arguments, call.stream);
  } else {
    const IeeeMode mode;
    device::direct::normalise_rows<false>(arguments.norm, arguments.own_source.data, arguments.dtype);
  }
}

}  // namespace anyccl::runtime
