#pragma once

// One step of a ring: adds what the previous rank sent to this rank's values.
extern "C" void ring_step(float* own, const float* received, unsigned count);
extern "C" int ring_channels();
