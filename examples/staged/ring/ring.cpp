#include "ring.hpp"

#include <base.hpp>

static KERNEL void add(float* own, const float* received, unsigned count) {
  if (THREAD_INDEX < count) own[THREAD_INDEX] += received[THREAD_INDEX];
}

void ring_step(float* own, const float* received, unsigned count) {
  add<<<blocks_for(count), kThreads>>>(own, received, count);
}

// Host code that depends on the targets: this is why the library cannot be built once for each family.
int ring_channels() {
#ifdef HAS_GFX942
  return 64;
#else
  return 32;
#endif
}
