// Declares the few functions of HIP that clang's generated code calls.
#pragma once

struct dim3 {
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};

extern "C" {
int hipLaunchKernel(const void* kernel, dim3 blocks, dim3 threads, void** arguments, unsigned long shared,
                    void* stream);
int __hipPushCallConfiguration(dim3 blocks, dim3 threads, unsigned long shared = 0, void* stream = nullptr);
}
