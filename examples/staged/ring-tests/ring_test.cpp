#include <base.hpp>
#include <ring.hpp>

static KERNEL void count_up(float* values) { values[THREAD_INDEX] = static_cast<float>(THREAD_INDEX); }

int main() {
  void* memory = nullptr;
  if (hipMallocManaged(&memory, 2 * kThreads * sizeof(float)) != 0) return 2;
  auto* values = static_cast<float*>(memory);
  count_up<<<2, kThreads>>>(values);
  ring_step(values, values + kThreads, kThreads);
  return hipDeviceSynchronize() == 0 && values[1] == kThreads + 2 ? 0 : 1;
}
