// Our declarations against NVSHMEM's real headers.
#include <gtest/gtest.h>
#include <nvshmem_host.h>

#include "runtime/abi/same_abi.hpp"
#include "runtime/symmetric/nvshmem_abi.hpp"

namespace anyccl::test {
namespace {

using namespace runtime::nvshmem;

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define CHECK_NVSHMEM(field, name, result, parameters) static_assert(Declared<result parameters>::matches(name), #name);
ANYCCL_NVSHMEM_CALLS(CHECK_NVSHMEM)

TEST(RealHeaders, NvshmemHasOurConstantsAndVersions) {
  EXPECT_EQ(kInitWithUniqueId, NVSHMEMX_INIT_WITH_UNIQUEID);
  EXPECT_EQ(kNotInitialised, NVSHMEM_STATUS_NOT_INITIALIZED);
  EXPECT_EQ(kTeamWorld, NVSHMEM_TEAM_WORLD);
  const nvshmemx_init_attr_t theirs = NVSHMEMX_INIT_ATTR_INITIALIZER;
  const InitAttributes ours;
  EXPECT_EQ(ours.version, theirs.version);
  EXPECT_EQ(ours.arguments.version, theirs.args.version);
  EXPECT_EQ(ours.arguments.unique_id.version, theirs.args.uid_args.version);
  EXPECT_EQ(offsetof(InitAttributes, arguments.unique_id.size), offsetof(nvshmemx_init_attr_t, args.uid_args.nranks));
}

}  // namespace
}  // namespace anyccl::test
