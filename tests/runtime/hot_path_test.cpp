// A small collective makes no allocation and no system call. This program replaces operator new to count allocations.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "support/platform.hpp"

namespace {
thread_local size_t allocations = 0;
}

[[gnu::visibility("default"), gnu::noinline]] void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
[[gnu::visibility("default"), gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::visibility("default"), gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace anyccl::test {
namespace {

void small_collectives(Communicator& comm, std::span<float> in, std::span<float> out) {
  const std::array<size_t, 2> counts = {in.size() / 2, in.size() / 2};
  comm.all_reduce(in, out);
  comm.all_gather(in.first(counts[0]), out);
  comm.reduce_scatter(in, out.first(counts[0]));
  comm.broadcast(in, out, 1);
  comm.all_to_all(in, out);
  comm.all_to_all_v(in, counts, {}, out, counts, {});
  comm.barrier();
}

TEST(HotPath, SmallCollectivesAllocateNothing) {
  run_ranks(2, [](int) {
    const size_t at_start = allocations;
    Communicator comm;
    EXPECT_GT(allocations, at_start) << "the library's allocations are not being seen";
    std::vector<float> in(2048);
    std::vector<float> out(2048);
    small_collectives(comm, in, out);
    const size_t before = allocations;
    for (const size_t count : {2U, 100U, 2048U})
      small_collectives(comm, std::span(in).first(count), std::span(out).first(count));
    EXPECT_EQ(allocations, before);
  });
}

// With one thread driving both ranks, no rank ever has to wait, so it has no reason even to yield.
TEST(HotPath, SmallCollectivesMakeNoSystemCall) {
  in_child([] {
    LocalRanks ranks(2);
    std::array<std::array<float, 512>, 4> buffers{};
    const auto run = [&] {
      group([&] {
        small_collectives(ranks[0], buffers[0], buffers[1]);
        small_collectives(ranks[1], buffers[2], buffers[3]);
      });
    };
    run();
    std::array<sock_filter, 6> only_exit = {{
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getcpu, 0, 1),  // Some C libraries need this call.
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    }};
    const sock_fprog program = {only_exit.size(), only_exit.data()};
    ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
    for (int i = 0; i < 100; ++i) run();
    _exit(0);
  });
}

}  // namespace
}  // namespace anyccl::test
