#include "runtime/conformance/capabilities.hpp"

#include <array>
#include <stdexcept>

#include "base/environment.hpp"
#include "support/numbers.hpp"

namespace anyccl::test {
namespace {

// The fake GPUs are an sm_90 and a gfx950, which both have fp8. vendor_test.cpp covers GPUs that lack it.
// clang-format off
constexpr std::array<Capabilities, 9> kCapabilities = {{
    // backend  library       reduces fp8
    {"shm",     "",           true},
    {"mpi",     "",           true},
    {"direct",  "",           true},
    {"hybrid",  "nccl-22809", true},
    {"vendor",  "nccl-21803", false},
    {"vendor",  "nccl-22809", true},
    {"vendor",  "host-22703", true},
    {"rccl",    "rccl-22005", true},
    {"rccl",    "rccl-22803", true},
}};
// clang-format on

std::string_view backend_of(const Platform& platform) {
  // `ordered` has no name to ask for, and reduces all that our kernels can, whatever the library is.
  if (platform.is_ordered()) return "direct";
  if (!platform.backend.empty()) return platform.backend;
  if (platform.is_vendor()) return platform.device == "hip" ? "rccl" : "vendor";
  return platform.launched ? "mpi" : "shm";
}

}  // namespace

bool reduces(anyccl_collective kind) {
  return kind == ANYCCL_ALL_REDUCE || kind == ANYCCL_REDUCE || kind == ANYCCL_REDUCE_SCATTER ||
         kind == ANYCCL_REDUCE_SCATTER_V;
}

bool has_root(anyccl_collective kind) {
  return kind == ANYCCL_BROADCAST || kind == ANYCCL_REDUCE || kind == ANYCCL_GATHER || kind == ANYCCL_SCATTER ||
         kind == ANYCCL_SEND;
}

bool Capabilities::supports(anyccl_collective kind, anyccl_dtype dtype) const {
  return !reduces(kind) || reduces_fp8 || !is_fp8(dtype);
}

Capabilities capabilities_of(const Platform& platform) {
  const std::string_view backend = backend_of(platform);
  if (platform.is_real_gpu() && platform.is_vendor()) {
    // scripts/test-on-gpu sets this variable on a GPU that is older than sm_90.
    return {"vendor", "", !base::environment("ANYCCL_TEST_GPU_LACKS_FP8")};
  }
  for (const Capabilities& row : kCapabilities) {
    if (row.backend == backend && (row.library.empty() || row.library == platform.fake)) return row;
  }
  throw std::logic_error("capabilities.cpp has no row for the platform " + platform.name);
}

}  // namespace anyccl::test
