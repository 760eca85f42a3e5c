// Symmetric heaps from the host's side: the host provider, and the others on fake GPUs.
#include <thread>

#include "support/platform.hpp"

namespace anyccl::test {
namespace {

using testing::Each;
using testing::ElementsAre;

HeapOptions with_provider(const char* provider) {
  HeapOptions options;
  options.provider = provider;
  return options;
}

Error creation_error(Communicator& comm, size_t bytes, const HeapOptions& options = {}) {
  return error_of([&] { SymmetricHeap heap(comm, bytes, options); });
}

void line_up(Communicator& comm) {
  comm.barrier();
  comm.wait();
}

// Each rank writes its number into everybody's table.
void expect_shared(Communicator& comm, SymmetricHeap& heap) {
  heap.alloc<char>(1);
  const std::span<int> table = heap.alloc<int>(3);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(table.data()) % 256, 0);
  EXPECT_THAT(download(comm, table), Each(0));
  line_up(comm);
  const std::vector own = {10 + comm.rank()};
  for (int peer = 0; peer < comm.size(); ++peer)
    comm.copy(std::span(heap.peer_pointer(table.data() + comm.rank(), peer), 1), own);
  line_up(comm);
  EXPECT_THAT(download(comm, table), ElementsAre(10, 11, 12));
  line_up(comm);
}

TEST(Heaps, EveryProviderSharesItsMemory) {
  Platform with_windows = platform_named("nccl");
  with_windows.fake = "nccl-23203";
  const std::vector<std::tuple<Platform, const char*, const char*>> cases = {
      {platform_named("shm"), nullptr, "host"},  {platform_named("shm_threads"), " Host ", "host"},
      {platform_named("nccl"), nullptr, "ipc"},  {platform_named("rccl_threads"), "ipc", "ipc"},
      {platform_named("direct"), "auto", "ipc"}, {with_windows, "nccl", "nccl"}};
  for (const auto& [platform, asked, got] : cases) {
    platform.run(3, [asked = asked, got = got](Communicator& comm) {
      for (int repeat = 0; repeat < 2; ++repeat) {
        SymmetricHeap heap(comm, 1000, with_provider(asked));
        expect_shared(comm, heap);
        const anyccl_heap_facts facts = heap.facts();
        EXPECT_STREQ(facts.provider, got);
        EXPECT_THAT((std::array{facts.bytes, facts.used}), ElementsAre(1024, 512));
        EXPECT_THAT((std::array{facts.lsa_first, facts.lsa_size, facts.needs_network}), ElementsAre(0, 3, 0));
      }
    });
  }
}

TEST(Heaps, OneThreadCanMakeThemAll) {
  LocalRanks comms(2);
  std::vector<SymmetricHeap> heaps = comms.heaps(256);
  const std::span<int> first = heaps[0].alloc<int>(1);
  *heaps[0].peer_pointer(first.data(), 1) = 5;
  EXPECT_EQ(heaps[1].alloc<int>(1)[0], 5);
}

TEST(Heaps, RefusalsReachAllRanksAndLeaveTheCommunicatorWorking) {
  platform_named("shm").run(2, [](Communicator& comm) {
    const bool odd = comm.rank() == 1;
    EXPECT_THAT(creation_error(comm, odd ? 512 : 256),
                fails_with(ANYCCL_MISMATCH, {"rank 0 asked for 256", "rank 1 for 512"}));
    EXPECT_THAT(creation_error(comm, 1, with_provider(odd ? "rdma" : "host")),
                fails_with(ANYCCL_INVALID_ARGUMENT, {"on rank 1", "unknown provider 'rdma'"}));
    EXPECT_THAT(creation_error(comm, 1, with_provider("ipc")), fails_with(ANYCCL_INVALID_ARGUMENT, {"is for GPUs"}));
    EXPECT_THAT(creation_error(comm, size_t{1} << 45),
                fails_with(ANYCCL_OUT_OF_MEMORY, {"more memory than this host"}));
    EXPECT_THAT(creation_error(comm, SIZE_MAX), fails_with(ANYCCL_OUT_OF_MEMORY));
    HeapOptions options;
    options.signals = -1;
    EXPECT_THAT(creation_error(comm, 1, options), fails_with(ANYCCL_INVALID_ARGUMENT, {"`signals` option is -1"}));
    options = {};
    options.force_network = 1;
    EXPECT_THAT(creation_error(comm, 1, options), fails_with(ANYCCL_INVALID_ARGUMENT, {"needs the nvshmem provider"}));
    line_up(comm);
  });
}

TEST(Heaps, AllocationsAndContextsAreChecked) {
  platform_named("shm").run(2, [](Communicator& comm) {
    HeapOptions options;
    options.streams = 2;
    SymmetricHeap heap(comm, 1024, options);
    EXPECT_THAT(error_of([&] { heap.alloc<char>(1025); }),
                fails_with(ANYCCL_OUT_OF_MEMORY, {"1024 of the heap's 1024"}));
    void* const per_thread = reinterpret_cast<void*>(2);
    SymmetricHeap other(comm, 0);
    std::jthread([&, own = other.context(per_thread)] { EXPECT_NE(other.context(per_thread), own); }).join();
    std::array<char, 3> streams{};
    EXPECT_NE(heap.context(streams.data()), heap.context(&streams[1]));
    EXPECT_EQ(heap.context(&streams[1]), heap.context(&streams[1]));
    EXPECT_THAT(error_of([&] { heap.context(&streams[2]); }),
                fails_with(ANYCCL_INVALID_ARGUMENT, {"`streams` option"}));
    EXPECT_THAT(error_of([&] { heap.peer_pointer(streams.data(), 0); }),
                fails_with(ANYCCL_INVALID_ARGUMENT, {"not in this heap"}));
    EXPECT_THAT(error_of([&] { heap.peer_pointer(streams.data(), 2); }),
                fails_with(ANYCCL_INVALID_ARGUMENT, {"not a rank"}));
  });
}

TEST(Heaps, UnequalAllocationsAreAFaultOfAllRanks) {
  platform_named("shm").run(2, [](Communicator& comm) {
    SymmetricHeap heap(comm, 1024);
    if (comm.rank() == 0) heap.alloc<char>(100);
    // A barrier of `comm` itself would get the fault, if rank 0 were slow to leave it.
    Communicator().barrier();
    const auto go_on = [&] {
      if (comm.rank() == 1) heap.alloc<char>(200);
      comm.barrier();
    };
    EXPECT_THAT(error_of(go_on), fails_with(ANYCCL_MISMATCH, {"heap_alloc", "200 bytes on rank 1 but 100 on rank 0"}));
  });
}

TEST(Heaps, MemoryOutlivesItsCommunicatorAndItsOwnersHeap) {
  run_ranks(2, [](int rank) {
    Communicator host;
    auto comm = std::make_unique<Communicator>();
    std::optional<SymmetricHeap> heap(std::in_place, *comm, 256);
    const std::span<int> value = heap->alloc<int>(1);
    value[0] = 7 + rank;
    const int* const first = heap->peer_pointer(value.data(), 0);
    comm.reset();
    if (rank == 0) heap.reset();
    host.barrier();
    if (rank == 1) {
      EXPECT_EQ(*first, 7);
    }
  });
}

TEST(Heaps, AWindowKeepsTheLibrarysCommunicatorAlive) {
  Platform platform = platform_named("nccl");
  platform.fake = "nccl-23203";
  run_ranks(2, [&](int rank) {
    auto comm = std::make_unique<Communicator>(platform.set_up(rank));
    auto heap = std::make_unique<SymmetricHeap>(*comm, 1, with_provider("nccl"));
    const auto times_called = symbol_in<int(const char*)>(fake_path(platform.fake), "fake_times_called");
    comm.reset();
    EXPECT_EQ(times_called("ncclCommDestroy"), 0);
    heap.reset();
    EXPECT_TRUE(eventually([&] { return times_called("ncclCommDestroy") == 1; }));
  });
}

TEST(Heaps, ARankThatNeverCreatesIsNamed) {
  run_ranks(2, [](int rank) {
    Communicator comm;
    comm.barrier();
    comm.set_timeout(0.3);
    if (rank == 1) {
      EXPECT_TRUE(eventually([&] { return anyccl_comm_status(comm.get()) != ANYCCL_OK; }));
      return;
    }
    EXPECT_THAT(creation_error(comm, 1), fails_with(ANYCCL_TIMEOUT, {"in heap_create, waiting for rank 1"}));
  });
}

TEST(Heaps, ProvidersSayWhatTheyLack) {
  platform_named("nccl").run(2, [](Communicator& comm) {
    EXPECT_THAT(creation_error(comm, 1, with_provider("nccl")),
                fails_with(ANYCCL_UNSUPPORTED, {"2.29 or later", "2.28.9"}));
    setenv("ANYCCL_NVSHMEM_LIBRARY", "/nowhere", 1);
    EXPECT_THAT(creation_error(comm, 1, with_provider("nvshmem")), fails_with(ANYCCL_UNAVAILABLE, {"/nowhere"}));
    if (comm.rank() == 1) setenv("FAKE_GPU_PEER_ERROR", "217", 1);
    EXPECT_THAT(creation_error(comm, 1), fails_with(ANYCCL_SYSTEM_ERROR, {"on rank 1", "peer access"}));
    line_up(comm);
  });
  Platform without_windows = platform_named("nccl");
  without_windows.fake = "nccl-23203";
  without_windows.run(2, [](Communicator& comm) {
    setenv("NCCL_WIN_ENABLE", "0", 1);
    EXPECT_THAT(creation_error(comm, 1, with_provider("nccl")), fails_with(ANYCCL_UNSUPPORTED, {"no windows"}));
  });
}

TEST(Heaps, AGridMustFitBesideTheRanksThatShareItsGpu) {
  in_child([] {
    Options options = platform_named("direct").set_up(0);
    options.device = "cuda:0";
    LocalRanks comms(2, options);
    const std::vector<SymmetricHeap> heaps = comms.heaps(1);
    int kernel = 0;
    heaps[0].check_grid(&kernel, 6, 512);
    EXPECT_THAT(error_of([&] { heaps[0].check_grid(&kernel, 7, 512); }),
                fails_with(ANYCCL_INVALID_ARGUMENT, {"a grid of 7 blocks", "holds 6", "each of its 2 ranks"}));
  });
}

TEST(NvshmemHeaps, FreeLaterAndKeepToOneWorld) {
  platform_named("nccl").run(3, [](Communicator& comm) {
    setenv("ANYCCL_NVSHMEM_LIBRARY", fake_path("nvshmem").c_str(), 1);
    const auto live_blocks = symbol_in<int()>(fake_path("nvshmem"), "fake_live_blocks");
    std::optional<SymmetricHeap> first(std::in_place, comm, 256, with_provider("nvshmem"));
    const anyccl_heap_facts facts = first->facts();
    EXPECT_THAT((std::array{facts.lsa_first, facts.lsa_size, facts.needs_network}), ElementsAre(comm.rank(), 1, 1));
    EXPECT_EQ(first->peer_pointer(first->alloc<int>(1).data(), (comm.rank() + 1) % 3), nullptr);
    first->prepare_module(&first);
    EXPECT_EQ(symbol_in<int()>(fake_path("nvshmem"), "fake_prepared_modules")(), 1);

    if (comm.rank() != 2) first.reset();
    const SymmetricHeap second(comm, 256, with_provider("nvshmem"));
    EXPECT_EQ(live_blocks(), 2);
    first.reset();
    const SymmetricHeap third(comm, 256, with_provider("nvshmem"));
    EXPECT_EQ(live_blocks(), 2);

    Communicator reversed = *comm.split(0, -comm.rank());
    EXPECT_THAT(creation_error(reversed, 1, with_provider("nvshmem")), fails_with(ANYCCL_UNSUPPORTED, {"one world"}));
  });
}

TEST(NvshmemHeaps, AStartThatHangsEndsAtTheDeadline) {
  platform_named("nccl").run(2, [](Communicator& comm) {
    setenv("ANYCCL_NVSHMEM_LIBRARY", fake_path("nvshmem").c_str(), 1);
    setenv("FAKE_NVSHMEM_HANG", "1", 1);
    line_up(comm);
    comm.set_timeout(2);
    EXPECT_THAT(creation_error(comm, 1, with_provider("nvshmem")), fails_with(ANYCCL_TIMEOUT, {"NVSHMEM"}));
  });
}

}  // namespace
}  // namespace anyccl::test
