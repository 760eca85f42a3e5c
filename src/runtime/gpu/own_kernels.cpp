#include "runtime/gpu/own_kernels.hpp"

#include <algorithm>

#include "runtime/core/failure.hpp"
#include "runtime/gpu/launch.hpp"

namespace anyccl::runtime {
namespace {

constexpr int kOldestNvidia = 70;

std::string_view target_of(const Gpu& gpu) {
  if (gpu.vendor() == Vendor::nvidia) return gpu.capability() >= kOldestNvidia ? "ptx" : "";
  // Other GPUs than gfx90a have capability 9.0 too. Their driver will refuse the code when it is loaded.
  if (gpu.capability() == 90) return "gfx90a";
  if (gpu.capability() == 94) return "gfx942";
  return gpu.capability() == 95 ? "gfx950" : "";
}

const KernelImage* find_image(std::string_view target, std::string_view module) {
  for (const KernelImage* image = kKernelImages; image->data != nullptr; ++image) {
    if (image->target == target && image->module == module) return image;
  }
  return nullptr;
}

const KernelImage& image_for(const Gpu& gpu, std::string_view module) {
  const std::string_view target = uses_pdl(gpu, module) ? "ptx90" : target_of(gpu);
  if (const KernelImage* image = find_image(target, module)) return *image;
  if (target.empty()) {
    fail(ANYCCL_UNAVAILABLE, "anyccl's own kernels need sm_70 or later, gfx90a, gfx942 or gfx950, and ", gpu.model(),
         " is none of these");
  }
  fail(ANYCCL_UNAVAILABLE, "this build of anyccl has no kernels for ", gpu.model(), "; build it again with ",
       target == "ptx" ? "clang 14 or later" : base::concat("a clang that knows ", target, ", and its lld"),
       " (LLVM_ROOT says where that is)");
}

}  // namespace

std::vector<std::string> kernel_targets() {
  std::vector<std::string> targets;
  for (const KernelImage* image = kKernelImages; image->data != nullptr; ++image) {
    if (std::ranges::count(targets, image->target) == 0) targets.emplace_back(image->target);
  }
  return targets;
}

bool uses_pdl(const Gpu& gpu, std::string_view module) {
  return supports_pdl(gpu) && find_image("ptx90", module) != nullptr;
}

void check_has_kernels(const Gpu& gpu) { image_for(gpu, "norm"); }

void* own_kernel(Gpu& gpu, std::string_view name, std::string_view module) {
  return load_kernel(gpu, image_for(gpu, module).data, base::concat("anyccl_", name, "_", module).c_str());
}

}  // namespace anyccl::runtime
