// anyccl_submit, the entry point that takes a call as data. `anyccl bench` and the Python package check its results on
// every collective.
#include "support/platform.hpp"

namespace anyccl::test {
namespace {

using testing::ElementsAre;

TEST(Submit, IgnoresTheFieldsThatACollectiveDoesNotTake) {
  run_ranks(2, [](int rank) {
    Communicator comm;
    std::array<int, 2> gathered{};
    if (rank == 0) {
      comm.all_gather(std::span(&rank, 1), gathered);
      comm.barrier();
      return;
    }
    anyccl_call call = ANYCCL_CALL_INIT;
    call.collective = ANYCCL_ALL_GATHER;
    call.dtype = ANYCCL_I32;
    call.op = static_cast<anyccl_op>(99);
    call.root = call.peer = 99;
    call.in = &rank;
    call.out = gathered.data();
    call.count = 1;
    check(anyccl_submit(comm.get(), &call));
    EXPECT_THAT(gathered, ElementsAre(0, 1));
    call.collective = ANYCCL_BARRIER;
    check(anyccl_submit(comm.get(), &call));
  });
}

TEST(Submit, TakesOlderAndNewerStructsAndRefusesNonsense) {
  in_child([] {
    Communicator comm;
    struct {
      anyccl_call call = ANYCCL_CALL_INIT;
      int64_t future_field = 0;
    } newer;
    const int in = 7;
    int out = 0;
    anyccl_call& call = newer.call;
    call.collective = ANYCCL_ALL_REDUCE;
    call.dtype = ANYCCL_I32;
    call.in = &in;
    call.out = &out;
    call.count = 1;
    const auto error = [&] { return error_of(anyccl_submit(comm.get(), &call)); };
    for (const size_t size : {offsetof(anyccl_call, send_counts), sizeof call, sizeof newer}) {
      call.struct_size = size;
      out = 0;
      EXPECT_THAT(error(), fails_with(ANYCCL_OK));
      EXPECT_EQ(out, 7);
    }
    newer.future_field = 1;
    EXPECT_THAT(error(), fails_with(ANYCCL_UNSUPPORTED, {"newer libanyccl"}));
    call.struct_size = 0;
    EXPECT_THAT(error(), fails_with(ANYCCL_INVALID_ARGUMENT, {"call->struct_size is 0", "ANYCCL_CALL_INIT"}));
    call.struct_size = sizeof call;
    call.collective = static_cast<anyccl_collective>(99);
    EXPECT_THAT(error(), fails_with(ANYCCL_INVALID_ARGUMENT, {"99 is not an anyccl_collective"}));
    EXPECT_THAT(error_of(anyccl_submit(comm.get(), nullptr)), fails_with(ANYCCL_INVALID_ARGUMENT, {"`call` is null"}));
  });
}

}  // namespace
}  // namespace anyccl::test
