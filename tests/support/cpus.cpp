#include "support/cpus.hpp"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

namespace anyccl::test {
namespace {

std::atomic<int> first_pretended_cpu;
std::atomic<int> pretended_cpus;
thread_local int pretended_pin = -1;

}  // namespace

void pretend_to_have_cpus(int first, int count) {
  first_pretended_cpu = first;
  pretended_cpus = count;
}

void pretend_to_be_pinned_to(int cpu) { pretended_pin = cpu; }

void FakePool::lend_to(anyccl_options& options) {
  options.parallel_context = this;
  options.parallel_threads = [](void* context) { return static_cast<FakePool*>(context)->threads; };
  options.parallel_for = [](void* context, int count, void (*task)(void*, int), void* argument) {
    FakePool& pool = *static_cast<FakePool*>(context);
    ++pool.loops;
    for (int index = count - 1; index >= 0; --index) {
      if (pool.pins_its_threads) pretend_to_be_pinned_to(first_pretended_cpu + index);
      task(argument, index);
    }
  };
}

}  // namespace anyccl::test

// libanyccl finds this in the test's program before the C library's.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int sched_getaffinity(pid_t pid, size_t bytes, cpu_set_t* cpus) noexcept {
  using namespace anyccl::test;
  std::memset(cpus, 0, bytes);
  if (pretended_cpus == 0) return syscall(SYS_sched_getaffinity, pid, bytes, cpus) < 0 ? -1 : 0;
  const int first = pretended_pin >= 0 ? pretended_pin : first_pretended_cpu.load();
  for (int cpu = first; cpu < first + (pretended_pin >= 0 ? 1 : pretended_cpus.load()); ++cpu)
    CPU_SET_S(static_cast<size_t>(cpu), bytes, cpus);
  return 0;
}
