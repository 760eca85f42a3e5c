#include "runtime/gpu/launch.hpp"

#include <map>

namespace anyccl::runtime {

void* load_kernel(Gpu& gpu, const void* image, const char* name) {
  // The mutex is held while the driver compiles, so that ranks which are threads do not all compile the same image.
  static auto* const mutex = new std::mutex;
  static auto* const modules = new std::map<std::pair<const Gpu*, const void*>, void*>;
  const std::lock_guard lock(*mutex);
  const Gpu::Scope scope(&gpu);
  const GpuDriver& driver = gpu.driver();
  void*& module = (*modules)[{&gpu, image}];
  if (module == nullptr) driver.check(driver.calls().module_load(&module, image), "load anyccl's kernels");
  void* kernel = nullptr;
  driver.check(driver.calls().module_function(&kernel, module, name), "find one of anyccl's kernels");
  return kernel;
}

bool supports_pdl(const Gpu& gpu) {
  constexpr int kFirstToCaptureThem = 12030;
  return gpu.driver().calls().cuda_launch != nullptr && gpu.capability() >= 90 &&
         gpu.driver().version() >= kFirstToCaptureThem;
}

void launch_kernel(const Gpu& gpu, void* kernel, Grid grid, const void* argument, void* stream) {
  const DriverCalls& calls = gpu.driver().calls();
  void* parameter = const_cast<void*>(argument);
  CudaLaunchAttribute attribute{driver_abi::kCudaProgrammaticLaunch, {1}};
  const CudaLaunch launch{{grid.blocks, 1, 1}, {grid.threads, 1, 1}, 0, stream, &attribute, 1};
  gpu.driver().check(grid.pdl
                         ? calls.cuda_launch(&launch, kernel, &parameter, nullptr)
                         : calls.launch(kernel, grid.blocks, 1, 1, grid.threads, 1, 1, 0, stream, &parameter, nullptr),
                     "launch a kernel");
}

size_t resident_blocks(Gpu& gpu, void* kernel, int threads, size_t shared_bytes) {
  const Gpu::Scope scope(&gpu);
  int each = 0;
  gpu.driver().check(gpu.driver().calls().occupancy(&each, kernel, threads, shared_bytes), "tell how many blocks fit");
  return static_cast<size_t>(each) * static_cast<size_t>(gpu.processor_count());
}

}  // namespace anyccl::runtime
