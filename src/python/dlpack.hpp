// The parts of DLPack's ABI (version 1) that nanobind does not declare.
#pragma once

#include <nanobind/ndarray.h>

namespace anyccl::python::dlpack {

using Code = nanobind::dlpack::dtype_code;
using Dtype = nanobind::dlpack::dtype;
using Tensor = nanobind::dlpack::dltensor;

inline constexpr uint32_t kMajorVersion = 1;

enum DeviceType : int32_t { kCpu = 1, kCuda = 2, kCudaHost = 3, kRocm = 10, kRocmHost = 11, kCudaManaged = 13 };

inline constexpr uint64_t kReadOnly = 1;
inline constexpr uint64_t kCopied = 2;

struct Version {
  uint32_t major;
  uint32_t minor;
};

// The content of a capsule named "dltensor_versioned". That of an older one, named "dltensor", begins with the Tensor.
struct VersionedTensor {
  Version version;
  void* context;
  void (*deleter)(VersionedTensor*);
  uint64_t flags;
  Tensor tensor;
};

// The content of the capsule `__dlpack_c_exchange_api__`, which is an attribute of an array's type.
struct ExchangeApi {
  Version version;
  const ExchangeApi* older;
  void* allocate;
  void* export_owned;
  void* import_owned;
  int (*describe)(void* object, Tensor* out);                                  // May be null.
  int (*current_work_stream)(DeviceType device, int32_t ordinal, void** out);  // May be null.
};

}  // namespace anyccl::python::dlpack
