#include "runtime/gpu/launch.hpp"

#include <map>

namespace anyccl::runtime {

void* load_kernel(Gpu& gpu, const void* image, const char* name) {
  // Held while the driver compiles, so that ranks which are threads do not all do that.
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

void launch_kernel(const Gpu& gpu, void* kernel, unsigned blocks, unsigned threads, const void* argument,
                   void* stream) {
  void* parameter = const_cast<void*>(argument);
  gpu.driver().check(gpu.driver().calls().launch(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, &parameter, nullptr),
                     "launch a kernel");
}

size_t resident_blocks(Gpu& gpu, void* kernel, int threads, size_t shared_bytes) {
  const Gpu::Scope scope(&gpu);
  int each = 0;
  gpu.driver().check(gpu.driver().calls().occupancy(&each, kernel, threads, shared_bytes), "tell how many blocks fit");
  return static_cast<size_t>(each) * static_cast<size_t>(gpu.processor_count());
}

}  // namespace anyccl::runtime
