// Each rank passes a number to the next from inside a kernel. The same source runs on CPUs and on NVIDIA GPUs:
//   anyccl run -n 3 -- ./ring
//   nvcc -x cu -std=c++20 -arch=native ring.cpp -lanyccl -o ring
#include <anyccl/anyccl.hpp>
#include <anyccl/device.hpp>
#include <cstdio>

using namespace anyccl::device;

ANYCCL_KERNEL void pass_on(const void* context, int* slots) {
  const Heap heap(context);
  const int next = (heap.rank() + 1) % heap.size();
  const int previous = (heap.rank() + heap.size() - 1) % heap.size();
  if (thread_index() == 0) slots[0] = 100 + heap.rank();
  heap.put_signal(slots + 1, slots, sizeof(int), next, 0, 1);
  heap.wait(0, Compare::eq, 1, previous);
}

int main() try {
  anyccl::Options options;
#if !defined(ANYCCL_ON_HOST)
  options.device = "cuda";
  options.backend = "direct";
#endif
  anyccl::Communicator comm(options);
  comm.select_device();  // The kernel below must run on this rank's GPU.
  anyccl::SymmetricHeap heap(comm, 256);
  const std::span<int> slots = heap.alloc<int>(2);
#if defined(ANYCCL_ON_HOST)
  pass_on(heap.context(), slots.data());
#else
  pass_on<<<1, 128>>>(heap.context(), slots.data());
#endif
  comm.wait();

  std::vector<int> values(2);
  comm.copy(values, slots);
  comm.wait();
  std::printf("rank %d got %d\n", comm.rank(), values[1]);
  return values[1] == 100 + (comm.rank() + comm.size() - 1) % comm.size() ? 0 : 1;
} catch (const anyccl::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
