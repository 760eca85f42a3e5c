// The calls that a program makes to CUDA or HIP itself. They go to the driver, real or fake, that a communicator on a
// GPU has loaded.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <span>
#include <string_view>

#include "support/platform.hpp"

namespace anyccl::test {

class Driver {
 public:
  explicit Driver(const Communicator& comm) : is_hip_(std::string_view(comm.device()).starts_with("hip")) {
    for (const char* name : {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"}) {
      if (is_hip_ && library_ == nullptr) library_ = dlopen(name, RTLD_NOW | RTLD_NOLOAD);
    }
    if (!is_hip_) library_ = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  }

  void synchronize(void* stream) const { call("cuStreamSynchronize", "hipStreamSynchronize", stream); }

  // These allocate on the current GPU. The memory lasts until the process ends.
  template <class T>
  std::span<T> allocate(size_t count) const {
    void* memory = nullptr;
    EXPECT_EQ(call("cuMemAlloc_v2", "hipMalloc", &memory, count * sizeof(T)), 0);
    return {static_cast<T*>(memory), count};
  }
  template <class T>
  std::span<T> allocate_managed(size_t count) const {
    constexpr unsigned kAttachGlobal = 1;
    void* memory = nullptr;
    EXPECT_EQ(call("cuMemAllocManaged", "hipMallocManaged", &memory, count * sizeof(T), kAttachGlobal), 0);
    return {static_cast<T*>(memory), count};
  }

 private:
  template <class... Arguments>
  int call(const char* cuda_name, const char* hip_name, Arguments... arguments) const {
    return reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, is_hip_ ? hip_name : cuda_name))(arguments...);
  }

  bool is_hip_;
  void* library_ = nullptr;
};

}  // namespace anyccl::test
