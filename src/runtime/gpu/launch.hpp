// Loading and launching kernels.
#pragma once

#include "runtime/gpu/gpu.hpp"

namespace anyccl::runtime {

// `image` is PTX or a code object. It is loaded once for each GPU, and stays. Loading may wait for running kernels.
void* load_kernel(Gpu& gpu, const void* image, const char* name);

struct Grid {
  unsigned blocks;
  unsigned threads;
  bool starts_early = false;  // The kernel itself waits for the one before it.
};

// Whether the GPU and its driver can start a kernel early, also in a graph.
bool can_start_early(const Gpu& gpu);

// For a kernel with one parameter. The caller holds a Scope.
void launch_kernel(const Gpu& gpu, void* kernel, Grid grid, const void* argument, void* stream);

// How many blocks of it the GPU runs at once.
size_t resident_blocks(Gpu& gpu, void* kernel, int threads, size_t shared_bytes);

}  // namespace anyccl::runtime
