// Loads and launches kernels.
#pragma once

#include "runtime/gpu/gpu.hpp"

namespace anyccl::runtime {

// `image` is PTX or a code object. It is loaded once for each GPU, and stays. Loading may wait for running kernels.
void* load_kernel(Gpu& gpu, const void* image, const char* name);

struct Grid {
  unsigned blocks;
  unsigned threads;
  // With programmatic dependent launch (PDL), the kernel may start before the previous one has ended, and waits for it
  // by itself.
  bool pdl = false;
};

// Whether the GPU and its driver support PDL, also within a graph.
bool supports_pdl(const Gpu& gpu);

// Launches a kernel that has one parameter. The caller must hold a Scope.
void launch_kernel(const Gpu& gpu, void* kernel, Grid grid, const void* argument, void* stream);

// Returns how many blocks of the kernel the GPU can run at once.
size_t resident_blocks(Gpu& gpu, void* kernel, int threads, size_t shared_bytes);

}  // namespace anyccl::runtime
