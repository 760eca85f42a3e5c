#include "runtime/norm/norm.hpp"

#include <map>

#include "device/direct/norm.hpp"
#include "runtime/gpu/launch.hpp"
#include "runtime/gpu/own_kernels.hpp"
#include "runtime/reduce/ieee_mode.hpp"

namespace anyccl::runtime {
namespace {

constexpr size_t kMostBlocks = 65536;

void* kernel_on(Gpu& gpu) {
  thread_local std::map<const Gpu*, void*> kernels;
  void*& kernel = kernels[&gpu];
  if (kernel == nullptr) kernel = own_kernel(gpu, "rows", "norm");
  return kernel;
}

}  // namespace

void check_norm_possible(Device& device) {
  if (Gpu* gpu = device.as_gpu()) kernel_on(*gpu);
}

void finish_norm(Backend& backend, const Call& call) {
  if (call.count == 0 || backend.fuses(call)) return;
  device::direct::Arguments arguments = {};
  arguments.out = static_cast<char*>(call.out);
  arguments.dtype = call.dtype;
  arguments.norm = norm_arguments(*call.norm);
  if (Gpu* gpu = backend.device().as_gpu()) {
    const Gpu::Scope scope(gpu);
    launch_kernel(*gpu, kernel_on(*gpu), static_cast<unsigned>(std::min(call.norm->rows, kMostBlocks)),
                  device::direct::kThreads, &arguments, call.stream);
  } else {
    const IeeeMode mode;
    device::direct::normalise_rows(arguments.norm, arguments.out, arguments.dtype);
  }
}

}  // namespace anyccl::runtime
