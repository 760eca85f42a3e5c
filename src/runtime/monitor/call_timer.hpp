#pragma once

#include <deque>
#include <vector>

#include "runtime/gpu/gpu.hpp"
#include "runtime/node/timing_record.hpp"

namespace anyccl::runtime {

// Times sampled calls on the GPU itself, between two events on their stream. The host's clock would only show when they
// were queued. All functions need the GPU to be current, and one thread at a time may use them.
class CallTimer {
 public:
  CallTimer(Gpu& gpu, TimingRecord& record) : gpu_(gpu), record_(record) {}

  // These go around the queueing of a call. Of calls that are launched together, only the last to begin is timed.
  void begin(uint64_t sequence, void* stream);
  void end(uint64_t sequence, void* stream);
  // Adds the calls that have finished to the record.
  void collect();
  void release_events();

 private:
  struct Timed {
    Timing timing;
    void* first;
    void* second;
    bool has_ended = false;
  };

  void* take_event();

  Gpu& gpu_;
  TimingRecord& record_;
  std::deque<Timed> timed_;
  std::vector<void*> spare_events_;
};

}  // namespace anyccl::runtime
