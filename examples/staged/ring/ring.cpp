#include "ring.hpp"

#include <base.hpp>

static KERNEL void add(float* own, const float* received, unsigned count) {
  if (THREAD_INDEX < count) own[THREAD_INDEX] += received[THREAD_INDEX];
}

void ring_step(float* own, const float* received, unsigned count) {
  add<<<blocks_for(count), kThreads>>>(own, received, count);
}

// This host code depends on the GPU targets. Separate builds for each family would therefore have different host code.
int ring_channels() {
#ifdef HAS_GFX942
  return 64;
#else
  return 32;
#endif
}
