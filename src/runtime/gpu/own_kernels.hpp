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
// The build generates this array, which ends with a null entry.
extern const KernelImage kKernelImages[];

// Returns the targets for which this build has kernels, such as "ptx" and "gfx942".
std::vector<std::string> kernel_targets();

// Throws ANYCCL_UNAVAILABLE, with the remedy, unless this build has kernels for the GPU.
void check_has_kernels(const Gpu& gpu);

// Whether the module's kernels are built for PDL on this GPU, and so wait for the previous kernel by themselves.
bool uses_pdl(const Gpu& gpu, std::string_view module);

// Loads the kernel anyccl_<name>_<module>.
void* own_kernel(Gpu& gpu, std::string_view name, std::string_view module);

}  // namespace anyccl::runtime
