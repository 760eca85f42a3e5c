// Our declarations against the real HIP headers.
#include <gtest/gtest.h>
#include <hip/hip_runtime_api.h>
#include <hip/hip_version.h>
#include <hsa/hsa_ext_amd.h>

#include "runtime/abi/same_abi.hpp"
#include "runtime/gpu/driver_abi.hpp"

namespace anyccl::test {
namespace {

using namespace runtime::driver_abi;
using runtime::HipMemset;
using runtime::HipPointerAttributes;
using runtime::IpcHandle;

// These two functions have template overloads, which make type deduction fail.
// NOLINTBEGIN(readability-identifier-naming)
constexpr hipError_t (*hipMalloc)(void**, size_t) = ::hipMalloc;
constexpr hipError_t (*hipHostMalloc)(void**, size_t, unsigned) = ::hipHostMalloc;
// NOLINTEND(readability-identifier-naming)

// NOLINTBEGIN(bugprone-macro-parentheses)
#define CHECK_HIP(field, name, parameters) static_assert(Declared<int parameters>::matches(name), #name);
#define CHECK_SHARED(field, cuda_name, name, parameters) CHECK_HIP(field, name, parameters)
// NOLINTEND(bugprone-macro-parentheses)

ANYCCL_GPU_CALLS(CHECK_SHARED)
ANYCCL_OLDER_GPU_CALLS(CHECK_SHARED)
ANYCCL_OPTIONAL_GPU_CALLS(CHECK_SHARED)
ANYCCL_HIP_CALLS(CHECK_HIP)
ANYCCL_OPTIONAL_HIP_CALLS(CHECK_HIP)
static_assert(Declared<const char*(int)>::matches(hipGetErrorString));
static_assert(offsetof(HipPointerAttributes, device) == offsetof(hipPointerAttribute_t, device));
static_assert(offsetof(HipPointerAttributes, is_managed) == offsetof(hipPointerAttribute_t, isManaged));
static_assert(offsetof(HipMemset, height) == offsetof(hipMemsetParams, height));
static_assert(offsetof(HipMemset, value) == offsetof(hipMemsetParams, value));
static_assert(kAddCaptureDependencies == hipStreamAddCaptureDependencies);

TEST(RealHeaders, HipHasOurConstants) {
  EXPECT_EQ(kOutOfMemory, hipErrorOutOfMemory);
  EXPECT_EQ(kNotReady, hipErrorNotReady);
  EXPECT_EQ(kInvalidValue, hipErrorInvalidValue);
  EXPECT_EQ(kHipPcieLink, HSA_AMD_LINK_INFO_TYPE_PCIE);
  EXPECT_EQ(kHipXgmiLink, HSA_AMD_LINK_INFO_TYPE_XGMI);
  EXPECT_EQ(kStreamNonBlocking, hipStreamNonBlocking);
  EXPECT_EQ(kEventWithoutTiming, hipEventDisableTiming);
  EXPECT_EQ(kPortableAndMapped, hipHostMallocPortable | hipHostMallocMapped);
  EXPECT_EQ(kCaptureThreadLocal, hipStreamCaptureModeThreadLocal);
  EXPECT_EQ(kCaptureRelaxed, hipStreamCaptureModeRelaxed);
  EXPECT_EQ(kPeerAlreadyEnabled, hipErrorPeerAccessAlreadyEnabled);
  EXPECT_EQ(kHipProcessorCount, hipDeviceAttributeMultiprocessorCount);
  EXPECT_EQ(kHipCopyInferred, hipMemcpyDefault);
  EXPECT_EQ(HIP_VERSION < kFirstHip6Version ? kHip5DeviceMemory : kHipDeviceMemory, hipMemoryTypeDevice);
}

}  // namespace
}  // namespace anyccl::test
