// The kernels of src/device, which the build has embedded.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/gpu/gpu.hpp"

namespace anyccl::runtime {

struct KernelImage {
  const char* module;
  const char* target;  // "ptx", "ptx90", or an AMD architecture.
  const char* data;
};
// Generated. It ends with a null entry.
extern const KernelImage kKernelImages[];

// "ptx", "gfx942" and so on.
std::vector<std::string> kernel_targets();

// Throws ANYCCL_UNAVAILABLE, with the remedy, unless this build has kernels for the GPU.
void check_has_kernels(const Gpu& gpu);

// Whether the module's kernels wait for the one before them themselves.
bool starts_early(const Gpu& gpu, std::string_view module);

// The kernel anyccl_<name>_<module>.
void* own_kernel(Gpu& gpu, std::string_view name, std::string_view module);

}  // namespace anyccl::runtime
