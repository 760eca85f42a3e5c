#include "hip_calls.hpp"

constexpr unsigned kThreads = 256;

static __attribute__((global)) void add(float* sums, const float* received, unsigned count) {
  const unsigned i = __builtin_amdgcn_workgroup_id_x() * kThreads + __builtin_amdgcn_workitem_id_x();
  if (i < count) sums[i] += received[i];
}

// One step of a reduction on a GPU.
extern "C" void tinycclAdd(float* sums, const float* received, unsigned count, void* stream) {
  add<<<(count + kThreads - 1) / kThreads, kThreads, 0, stream>>>(sums, received, count);
}
