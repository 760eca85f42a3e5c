#include "runtime/gpu/driver.hpp"

#include <unistd.h>

#include <map>

#include "base/error.hpp"
#include "base/fork.hpp"
#include "runtime/core/failure.hpp"
#include "runtime/gpu/gpu.hpp"
#include "runtime/gpu/library_paths.hpp"

namespace anyccl::runtime {
namespace {

const char* driver_name(Vendor vendor) { return vendor == Vendor::nvidia ? "the CUDA driver" : "the HIP runtime"; }
const char* init_symbol(Vendor vendor) { return vendor == Vendor::nvidia ? "cuInit" : "hipInit"; }

DriverCalls resolve(Vendor vendor, const base::SharedLibrary& library) {
  DriverCalls calls;
  std::vector<std::string> missing;
  const auto need = [&](const char* symbol, auto& function) {
    if (!library.find(symbol, function)) missing.emplace_back(symbol);
  };
#define ANYCCL_NEED_SHARED(field, cuda_name, hip_name, parameters) \
  need(vendor == Vendor::nvidia ? #cuda_name : #hip_name, calls.field);
#define ANYCCL_NEED_OWN(field, name, parameters) need(#name, calls.field);
#define ANYCCL_LOOK_FOR_SHARED(field, cuda_name, hip_name, parameters) \
  library.find(vendor == Vendor::nvidia ? #cuda_name : #hip_name, calls.field);
#define ANYCCL_LOOK_FOR(field, name, parameters) library.find(#name, calls.field);
  ANYCCL_GPU_CALLS(ANYCCL_NEED_SHARED)
  ANYCCL_OLDER_GPU_CALLS(ANYCCL_NEED_SHARED)
  ANYCCL_OPTIONAL_GPU_CALLS(ANYCCL_LOOK_FOR_SHARED)
  if (vendor == Vendor::nvidia) {
    ANYCCL_CUDA_CALLS(ANYCCL_NEED_OWN)
    ANYCCL_OPTIONAL_CUDA_CALLS(ANYCCL_LOOK_FOR)
  } else {
    ANYCCL_HIP_CALLS(ANYCCL_NEED_OWN)
    ANYCCL_OPTIONAL_HIP_CALLS(ANYCCL_LOOK_FOR)
    need("hipGetErrorString", calls.hip_error_text);
  }
  if (calls.init == nullptr) fail(ANYCCL_UNAVAILABLE, library.path(), " does not provide ", driver_name(vendor));
  if (!missing.empty()) {
    fail(ANYCCL_UNAVAILABLE, driver_name(vendor), " is too old: it lacks ", base::join(missing, ", "),
         "; anyccl needs CUDA 11.7 or ROCm 6.0");
  }
  return calls;
}

std::string hint_for(Vendor vendor, int result) {
  if (vendor == Vendor::nvidia) {
    return result == driver_abi::kCudaStubLibrary ? "; take the toolkit's stubs folder out of LD_LIBRARY_PATH" : "";
  }
  if (access("/dev/kfd", R_OK | W_OK) == 0) return "";
  const int reason = errno;
  return "; /dev/kfd: " + base::errno_text(reason) + (reason == EACCES ? " (join the group `render`)" : "");
}

}  // namespace

const char* device_prefix(Vendor vendor) { return vendor == Vendor::nvidia ? "cuda" : "hip"; }

GpuDriver::GpuDriver(Vendor vendor, const base::SharedLibrary& library)
    : vendor_(vendor), calls_(resolve(vendor, library)) {
  int count = 0;
  int result = calls_.init(0);
  if (result == 0) result = calls_.device_count(&count);
  if (result != 0) fail(ANYCCL_UNAVAILABLE, explain(result, "start"), hint_for(vendor, result));
  if (count == 0) fail(ANYCCL_UNAVAILABLE, driver_name(vendor), " sees no GPU", hint_for(vendor, result));
  check(calls_.driver_version(&version_), "tell its version");
  for (int ordinal = 0; ordinal < count; ++ordinal) gpus_.push_back(std::make_unique<Gpu>(*this, ordinal));
}

GpuDriver& GpuDriver::started(Vendor vendor, const base::SharedLibrary& library) {
  static auto* const drivers = new std::map<int (*)(unsigned), std::unique_ptr<GpuDriver>>;
  int (*init)(unsigned) = nullptr;
  library.find(init_symbol(vendor), init);
  {
    const std::lock_guard lock(base::process_mutex());
    if (const auto found = drivers->find(init); found != drivers->end()) return *found->second;
  }
  std::unique_ptr<GpuDriver> driver(new GpuDriver(vendor, library));
  const std::lock_guard lock(base::process_mutex());
  return *drivers->try_emplace(init, std::move(driver)).first->second;
}

GpuDriver& GpuDriver::cuda() {
  std::string first_error;
  for (const char* name : {"libcuda.so.1", "/usr/local/nvidia/lib64/libcuda.so.1", "/usr/lib/wsl/lib/libcuda.so.1"}) {
    std::string error;
    if (const auto library = base::SharedLibrary::open(name, error)) return started(Vendor::nvidia, *library);
    if (first_error.empty()) first_error = error;
  }
  fail(ANYCCL_UNAVAILABLE, "the CUDA driver is not installed (libcuda.so.1: ", first_error, ")");
}

GpuDriver& GpuDriver::hip(const base::SharedLibrary& linked_to_hip) { return started(Vendor::amd, linked_to_hip); }

GpuDriver& GpuDriver::hip() {
  // PyTorch's copy has no version in its name. It comes before the system's, or a later `import torch` would load a
  // second runtime.
  const auto kind = [](const char* soname) {
    return LibraryKind{soname,
                       {base::concat("_rocm_sdk_core/lib/", soname), "torch/lib/libamdhip64.so"},
                       "ROCM_PATH",
                       "/opt/rocm/lib"};
  };
  std::vector<std::string> refused;
  const std::optional<base::SharedLibrary> library =
      open_first({kind("libamdhip64.so.7"), kind("libamdhip64.so.6")}, &refused);
  if (library) return started(Vendor::amd, *library);
  if (!refused.empty()) fail(ANYCCL_UNAVAILABLE, "the HIP runtime does not load (", base::join(refused, "; "), ")");
  fail(ANYCCL_UNAVAILABLE, "the HIP runtime is not installed (libamdhip64.so.7 or .6); set ROCM_PATH");
}

bool GpuDriver::is_linked_to_hip(const base::SharedLibrary& library) {
  int (*init)(unsigned) = nullptr;
  return library.find(init_symbol(Vendor::amd), init);
}

std::string GpuDriver::version_text() const {
  if (vendor_ == Vendor::nvidia) return base::concat(version_ / 1000, ".", version_ % 1000 / 10);
  return base::concat(version_ / 10000000, ".", version_ / 100000 % 100);
}

std::string GpuDriver::path() const { return base::path_of_code(reinterpret_cast<const void*>(calls_.init)); }

Gpu& GpuDriver::gpu(int ordinal) const {
  if (ordinal >= gpu_count()) {
    fail(ANYCCL_UNAVAILABLE, "there is no ", device_prefix(vendor_), ":", ordinal, ": ", driver_name(vendor_), " sees ",
         gpu_count(), gpu_count() == 1 ? " GPU" : " GPUs");
  }
  return *gpus_[static_cast<size_t>(ordinal)];
}

std::string GpuDriver::explain(int result, const char* action) const {
  const char* text = nullptr;
  if (vendor_ == Vendor::amd) {
    text = calls_.hip_error_text(result);
  } else if (calls_.cuda_error_text(result, &text) != 0) {
    text = result == driver_abi::kCudaStubLibrary ? "it is a stub library" : nullptr;
  }
  return base::concat(driver_name(vendor_), " could not ", action, ": ", text != nullptr ? text : "unknown error",
                      " (code ", result, ")");
}

void GpuDriver::fail_with(int result, const char* action) const {
  fail(result == driver_abi::kOutOfMemory ? ANYCCL_OUT_OF_MEMORY : ANYCCL_SYSTEM_ERROR, explain(result, action));
}

}  // namespace anyccl::runtime
