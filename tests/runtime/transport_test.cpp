// The C API for a transport of the caller's. The tests of PyTorch run real messages through it.
#include "anyccl/transport.h"

#include "runtime/conformance/checker.hpp"

namespace anyccl::test {
namespace {

// A network on which every connection is lost.
struct DeadNetwork {
  std::vector<int> notified;
  int cancels = 0;
  int releases = 0;

  static DeadNetwork& of(void* context) { return *static_cast<DeadNetwork*>(context); }

  anyccl_transport transport() {
    return {.struct_size = sizeof(anyccl_transport),
            .name = "Deadnet",
            .context = this,
            .post = [](void*, const anyccl_message*) { return 0; },
            .test = [](void*, uint64_t) { return -1; },
            .cancel = [](void* context) { ++of(context).cancels; },
            .send_notice = [](void* context, const void*, const int* peers,
                              size_t count) { of(context).notified.assign(peers, peers + count); },
            .poll_notice = [](void*, void*) { return 0; },
            .release = [](void* context) { ++of(context).releases; }};
  }
};

TEST(Transports, WhatIsMissingIsRefused) {
  DeadNetwork network;
  anyccl_transport transport = network.transport();
  anyccl_comm* comm = nullptr;
  EXPECT_THAT(error_of(anyccl_comm_create_on_transport(nullptr, &transport, &comm)),
              fails_with(ANYCCL_INVALID_ARGUMENT, {"`all_gather`"}));
  transport.test = nullptr;
  EXPECT_THAT(error_of(anyccl_comm_create_on_transport(nullptr, &transport, &comm)),
              fails_with(ANYCCL_INVALID_ARGUMENT, {"all functions but `release`"}));
  EXPECT_THAT(error_of(anyccl_comm_create_on_transport(nullptr, nullptr, &comm)),
              fails_with(ANYCCL_INVALID_ARGUMENT, {"`transport` is null"}));
  EXPECT_EQ(network.releases, 1);
}

TEST(Transports, ALostConnectionNamesItsRankAndEndsTheMessages) {
  run_ranks(2, [](int rank) {
    Communicator world;
    setenv("ANYCCL_HOST_ID", rank == 0 ? "a" : "b", 1);
    Options options;
    options.rank = rank;
    options.size = 2;
    options.all_gather_context = world.get();
    options.all_gather = [](void* context, const void* mine, void* all, size_t bytes) -> int {
      return anyccl_all_gather(static_cast<anyccl_comm*>(context), mine, all, bytes, ANYCCL_U8, nullptr);
    };
    DeadNetwork network;
    const anyccl_transport transport = network.transport();
    anyccl_comm* created = nullptr;
    check(anyccl_comm_create_on_transport(&options, &transport, &created));
    {
      Communicator comm(created);
      EXPECT_STREQ(comm.backend(), "transport");
      EXPECT_THAT(comm.description(), testing::HasSubstr("Deadnet between 2 hosts"));
      EXPECT_THAT(error_of([&] { comm.barrier(); }),
                  fails_with(ANYCCL_PEER_LOST, {"lost rank " + std::to_string(1 - rank), "Deadnet"}));
      EXPECT_EQ(network.notified, std::vector{1 - rank});
      EXPECT_EQ(network.cancels, 1);
      EXPECT_EQ(network.releases, 0);
    }
    EXPECT_EQ(network.releases, 1);
  });
}

}  // namespace
}  // namespace anyccl::test
