#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/shared_library.hpp"
#include "runtime/core/types.hpp"
#include "runtime/gpu/driver_abi.hpp"

namespace anyccl::runtime {

class Gpu;

// Returns "cuda" or "hip".
const char* device_prefix(Vendor vendor);

// A started CUDA driver or HIP runtime that has at least one GPU. It lives as long as the process.
class GpuDriver {
 public:
  // If the driver cannot be used, these throw ANYCCL_UNAVAILABLE with the reason.
  static GpuDriver& cuda();
  // Takes HIP from a library that is linked to it, so that both use one runtime.
  static GpuDriver& hip(const base::SharedLibrary& linked_to_hip);
  // Searches for HIP itself, for work that does not use RCCL.
  static GpuDriver& hip();
  static bool is_linked_to_hip(const base::SharedLibrary& library);

  Vendor vendor() const { return vendor_; }
  const DriverCalls& calls() const { return calls_; }
  int version() const { return version_; }
  std::string version_text() const;
  std::string path() const;
  int gpu_count() const { return static_cast<int>(gpus_.size()); }
  Gpu& gpu(int ordinal) const;

  void check(int result, const char* action) const {
    if (result != 0) fail_with(result, action);
  }

 private:
  GpuDriver(Vendor vendor, const base::SharedLibrary& library);
  static GpuDriver& started(Vendor vendor, const base::SharedLibrary& library);
  std::string explain(int result, const char* action) const;
  [[noreturn]] void fail_with(int result, const char* action) const;

  Vendor vendor_;
  DriverCalls calls_;
  int version_ = 0;
  std::vector<std::unique_ptr<Gpu>> gpus_;
};

}  // namespace anyccl::runtime
