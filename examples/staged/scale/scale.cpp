#include <base.hpp>

static KERNEL void multiply(float* values, unsigned count, float factor) {
  if (THREAD_INDEX < count) values[THREAD_INDEX] *= factor;
}

extern "C" void scale(float* values, unsigned count, float factor) {
  multiply<<<blocks_for(count), kThreads>>>(values, count, factor);
}
