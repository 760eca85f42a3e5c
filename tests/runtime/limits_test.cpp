// Memory that has been freed stops counting against a process's limits, on its owner and on the peers that read it.
#include <sys/resource.h>

#include <algorithm>
#include <csignal>

#include "base/files.hpp"
#include "base/text.hpp"
#include "support/platform.hpp"

namespace anyccl::test {
namespace {

struct Usage {
  size_t mappings = 0;
  size_t bytes = 0;
};

// What counts against vm.max_map_count and `ulimit -v`, as far as it is anyccl's shared memory.
Usage shared_memory_mapped() {
  Usage usage;
  for (const std::string& line : base::split(base::read_file("/proc/self/maps").value(), '\n')) {
    if (line.find("/memfd:anyccl") == std::string::npos) continue;
    ++usage.mappings;
    usage.bytes += std::stoull(line.substr(line.find('-') + 1), nullptr, 16) - std::stoull(line, nullptr, 16);
  }
  return usage;
}

// Two ranks run `round` 40 times, in shared memory that has room for only a few rounds.
void expect_no_growth(const std::function<void(Communicator&, size_t)>& round) {
  run_ranks(2, [&](int) {
    const rlimit limit = {128 << 20, 128 << 20};
    setrlimit(RLIMIT_FSIZE, &limit);
    Communicator comm;
    const Usage before = shared_memory_mapped();
    for (size_t number = 0; number < 40; ++number) {
      round(comm, number);
      comm.barrier();
    }
    comm.barrier();
    EXPECT_EQ(shared_memory_mapped().mappings, before.mappings);
    EXPECT_EQ(shared_memory_mapped().bytes, before.bytes);
  });
}

TEST(Limits, BuffersThatPeersHaveRead) {
  expect_no_growth([](Communicator& comm, size_t number) {
    const Buffer<int> in = comm.alloc<int>((2 << 20) + 20000 * number);
    std::vector<int> out(100000);
    std::fill_n(in.data(), out.size(), static_cast<int>(number));
    Communicator child = *comm.split(0);
    for (Communicator* each : {&comm, &child}) {
      each->all_reduce(std::span(in).first(out.size()), out);
      EXPECT_EQ(out.back(), static_cast<int>(2 * number));
    }
  });
}

TEST(Limits, HeapsAndMailboxes) {
  expect_no_growth([](Communicator& comm, size_t) {
    SymmetricHeap heap(comm, 8 << 20);
    // The same place in the file comes round again, and must be zeroed again.
    EXPECT_EQ(std::exchange(heap.alloc<int>(1)[0], 1), 0);
    const Mailbox mailbox(comm);
  });
}

TEST(Limits, CommunicatorsThatWereAborted) {
  expect_no_growth([](Communicator& comm, size_t number) {
    Communicator child = *comm.split(0);
    const auto work = [&] {
      if (comm.rank() == static_cast<int>(number % 2)) child.abort();
      const SymmetricHeap heap(child, 8 << 20);
    };
    comm.barrier();
    EXPECT_THAT(error_of(work), fails_with(ANYCCL_ABORTED));
    Communicator again = child.shrink();
    expect_working(again, 2);
  });
}

TEST(Limits, AHeapOfWhichARankWasKilled) {
  const Shared<std::atomic<int>> created;
  const auto body = [&](int rank) {
    const rlimit limit = {256 << 20, 256 << 20};
    setrlimit(RLIMIT_FSIZE, &limit);
    Communicator comm;
    {
      const SymmetricHeap heap(comm, 50 << 20);
      ++*created;
      eventually([&] { return *created == 3; });
      if (rank == 2) raise(SIGKILL);
      EXPECT_THAT(error_of([&] { comm.barrier(); }), fails_with(ANYCCL_PEER_LOST));
    }
    comm = comm.shrink();
    const SymmetricHeap heap(comm, 50 << 20);
    comm.barrier();
  };
  run_ranks(3, body, {2});
}

TEST(Limits, MemoryThatAForkedChildMayWriteToIsNotUsedAgain) {
  for (const bool from_heap : {false, true}) {
    in_child([&] {
      Communicator comm;
      std::optional<Buffer<char>> buffer;
      std::optional<SymmetricHeap> heap;
      constexpr size_t kBytes = 1 << 20;
      const auto allocate = [&] {
        return from_heap ? heap.emplace(comm, kBytes).alloc<char>(kBytes).data()
                         : buffer.emplace(comm.alloc<char>(kBytes)).data();
      };
      char* const old = allocate();
      const Shared<std::atomic<bool>> replaced;
      Processes children;
      children.start([&] {
        eventually([&] { return replaced->load(); });
        std::fill_n(old, kBytes, 7);
      });
      buffer.reset();
      heap.reset();
      const char* const fresh = allocate();
      *replaced = true;
      children.join_all();
      EXPECT_EQ(std::count(fresh, fresh + kBytes, 7), 0);
    });
  }
}

TEST(Limits, AllocationsThatWereRefused) {
  expect_no_growth([](Communicator& comm, size_t) {
    EXPECT_THAT(error_of([&] { comm.alloc<char>(127 << 20); }), fails_with(ANYCCL_OUT_OF_MEMORY, {"ulimit -f"}));
    expect_working(comm, 2);
  });
}

}  // namespace
}  // namespace anyccl::test
