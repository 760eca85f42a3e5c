#pragma once

inline constexpr unsigned kThreads = 256;

// Returns how many blocks it takes to give each element a thread.
unsigned blocks_for(unsigned count);

#ifdef __HIP__
// These declarations stand in for HIP's headers, so that the example builds without ROCm.
#define KERNEL __attribute__((global))
#define THREAD_INDEX (__builtin_amdgcn_workgroup_id_x() * kThreads + __builtin_amdgcn_workitem_id_x())

struct dim3 {
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};

extern "C" {
int hipLaunchKernel(const void* kernel, dim3 blocks, dim3 threads, void** arguments, unsigned long shared,
                    void* stream);
int __hipPushCallConfiguration(dim3 blocks, dim3 threads, unsigned long shared = 0, void* stream = nullptr);
int hipMallocManaged(void** memory, unsigned long bytes, unsigned flags = 1);
int hipDeviceSynchronize();
}
#endif
