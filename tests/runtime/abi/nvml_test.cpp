// Our declarations against the real nvml.h.
#include <gtest/gtest.h>
#include <nvml.h>

#include "runtime/abi/same_abi.hpp"
#include "runtime/gpu/nvml_abi.hpp"

namespace anyccl::test {
namespace {

using namespace runtime::nvml_abi;

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define CHECK_NVML(field, name, parameters) static_assert(Declared<int parameters>::matches(name), #name);
ANYCCL_NVML_CALLS(CHECK_NVML)

TEST(RealHeaders, NvmlHasOurConstants) {
  EXPECT_EQ(NVML_SUCCESS, 0);
  EXPECT_EQ(kPeerReads, NVML_P2P_CAPS_INDEX_READ);
  EXPECT_EQ(kPeerNvlink, NVML_P2P_CAPS_INDEX_NVLINK);
  EXPECT_EQ(kPeerStatusOk, NVML_P2P_STATUS_OK);
}

}  // namespace
}  // namespace anyccl::test
