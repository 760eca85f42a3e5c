// Our declarations against the real nccl.h and cuda.h, and our loader against the real NCCL.
#include <cuda.h>
#include <cudaTypedefs.h>
#include <nccl.h>

#include <nlohmann/json.hpp>

#include "runtime/abi/same_abi.hpp"
#include "runtime/backends/vendor/nccl_abi.hpp"
#include "runtime/gpu/driver_abi.hpp"
#include "support/platform.hpp"

namespace anyccl::test {
namespace {

using namespace runtime::driver_abi;
using namespace runtime::vendor;
using runtime::CudaLaunch;
using runtime::IpcHandle;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define CHECK_NCCL(field, name, result, parameters) static_assert(Declared<result parameters>::matches(name), #name);
// cuda.h renames a function to the version that it declares, so a name that a macro changes is an outdated ABI.
#define TEXT_OF(name) #name
#define CHECK_NAMED(name, text, parameters)                     \
  static_assert(Declared<int parameters>::matches(name), text); \
  static_assert(std::string_view(TEXT_OF(name)) == text, text);
#define CHECK_CUDA(field, name, parameters) CHECK_NAMED(name, #name, parameters)
#define CHECK_SHARED(field, name, hip_name, parameters) CHECK_NAMED(name, #name, parameters)
// NOLINTEND(bugprone-macro-parentheses)

ANYCCL_NCCL_REQUIRED_CALLS(CHECK_NCCL)
ANYCCL_NCCL_OPTIONAL_CALLS(CHECK_NCCL)
ANYCCL_GPU_CALLS(CHECK_SHARED)
ANYCCL_OPTIONAL_GPU_CALLS(CHECK_SHARED)
ANYCCL_CUDA_CALLS(CHECK_CUDA)
ANYCCL_OPTIONAL_CUDA_CALLS(CHECK_CUDA)
// The header has only the types of these older versions.
// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses)
constexpr PFN_cuEventElapsedTime_v2000 real_event_elapsed = nullptr;
constexpr PFN_cuStreamGetCaptureInfo_v11030 real_capture_info = nullptr;
constexpr PFN_cuStreamUpdateCaptureDependencies_v11030 real_capture_dependencies = nullptr;
constexpr PFN_cuGraphAddDependencies_v10000 real_graph_add_edges = nullptr;
constexpr PFN_cuGraphRemoveDependencies_v10000 real_graph_remove_edges = nullptr;
#define CHECK_OLDER(field, name, hip_name, parameters) \
  static_assert(Declared<int parameters>::matches(real_##field), #name);
// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)
ANYCCL_OLDER_GPU_CALLS(CHECK_OLDER)
static_assert(kAddCaptureDependencies == CU_STREAM_ADD_CAPTURE_DEPENDENCIES);
static_assert(kCudaMpsEnabled == CU_DEVICE_ATTRIBUTE_MPS_ENABLED);
static_assert(offsetof(CudaLaunch, attribute_count) == offsetof(CUlaunchConfig, numAttrs));
static_assert(offsetof(runtime::CudaLaunchAttribute, value) == offsetof(CUlaunchAttribute, value));
static_assert(sizeof(runtime::CudaLaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(kCudaProgrammaticLaunch == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);

template <class... Values>
std::vector<int> numbers(Values... values) {
  return {static_cast<int>(values)...};
}

TEST(RealHeaders, NcclHasOurConstants) {
  EXPECT_EQ(numbers(ANYCCL_I8, ANYCCL_U8, ANYCCL_I32, ANYCCL_U32, ANYCCL_I64, ANYCCL_U64, ANYCCL_F16, ANYCCL_F32,
                    ANYCCL_F64, ANYCCL_BF16, ANYCCL_F8E4M3, ANYCCL_F8E5M2),
            numbers(ncclInt8, ncclUint8, ncclInt32, ncclUint32, ncclInt64, ncclUint64, ncclFloat16, ncclFloat32,
                    ncclFloat64, ncclBfloat16, ncclFloat8e4m3, ncclFloat8e5m2));
  EXPECT_EQ(numbers(ANYCCL_SUM, ANYCCL_PROD, ANYCCL_MAX, ANYCCL_MIN, ANYCCL_AVG),
            numbers(ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg));
  EXPECT_EQ(numbers(kInvalidArgument, kRemoteError, kInProgress, kNoColor, kSymmetricWindow),
            numbers(ncclInvalidArgument, ncclRemoteError, ncclInProgress, NCCL_SPLIT_NOCOLOR, NCCL_WIN_COLL_SYMMETRIC));
}

TEST(RealHeaders, CudaHasOurConstants) {
  EXPECT_EQ(
      numbers(kOutOfMemory, kCudaStubLibrary, kNotReady, kInvalidValue, kStreamNonBlocking, kEventWithoutTiming,
              kPortableAndMapped, kCaptureThreadLocal, kCaptureRelaxed, kCudaAttributeMemoryType, kCudaDeviceMemory),
      numbers(CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_STUB_LIBRARY, CUDA_ERROR_NOT_READY, CUDA_ERROR_INVALID_VALUE,
              CU_STREAM_NON_BLOCKING, CU_EVENT_DISABLE_TIMING, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP,
              CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, CU_STREAM_CAPTURE_MODE_RELAXED, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
              CU_MEMORYTYPE_DEVICE));
  EXPECT_EQ(numbers(kPeerAlreadyEnabled, kIpcEnablesPeers, kCudaProcessorCount, kCudaAttributeIsManaged,
                    kCudaAttributeOrdinal),
            numbers(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS,
                    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL));
}

TEST(RealNccl, LoadsWithEverySymbol) {
  in_child([] {
    setenv("ANYCCL_NCCL_LIBRARY", REAL_NCCL_LIBRARY, 1);
    const nlohmann::json nccl = nlohmann::json::parse(anyccl_machine_report())["libraries"]["nccl"];
    EXPECT_EQ(nccl["version"],
              std::to_string(NCCL_MAJOR) + "." + std::to_string(NCCL_MINOR) + "." + std::to_string(NCCL_PATCH));
    EXPECT_TRUE(nccl["missing_symbols"].empty()) << nccl["missing_symbols"];
  });
}

TEST(RealNccl, ItsOwnErrorComesThroughWhenThereIsNoGpu) {
  in_child([] {
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    Options options;
    options.library = REAL_NCCL_LIBRARY;
    options.device = "cuda";
    EXPECT_THAT(error_of([&] { Communicator comm(options); }), fails_with(ANYCCL_UNAVAILABLE, {"the CUDA driver"}));
    options.device = "cpu";
    options.host_memory = 1;
    EXPECT_THAT(error_of([&] { Communicator comm(options); }),
                fails_with(ANYCCL_SYSTEM_ERROR, {"failed in NCCL 2.", "unhandled cuda error"}));
  });
}

}  // namespace
}  // namespace anyccl::test
