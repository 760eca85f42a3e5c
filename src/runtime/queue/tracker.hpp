#pragma once

#include <deque>
#include <mutex>
#include <utility>
#include <vector>

#include "runtime/gpu/gpu.hpp"
#include "runtime/team/call_record.hpp"

namespace anyccl::runtime {

// Follows queued calls to their end, and keeps the call record's `started` and `finished` up to date.
//
// An event follows each queued call. The host never sees a graph's replays, so a captured call is put between two
// writes to a word of host memory. A communicator's calls run in order, so one queue and one word do.
class Tracker {
 public:
  // `gpu` is null for a library that works on host memory, and so finishes before it returns.
  Tracker(Gpu* gpu, CallRecord& calls);

  // When the communicator has ended, with the GPU current.
  void release_events();

  struct Ticket {
    uint64_t number;
    uint64_t collectives;  // How many there were, up to and including this call.
    void* stream;
    bool captured;
    bool marks_replay = false;
  };

  // Around the library's call, with the GPU current.
  // Kernels that report their own stalls need no writes around their replays, which cost more than a small collective.
  Ticket before(uint64_t number, void* stream, bool reports_stalls = false);
  void after(const Ticket& ticket);
  // For a call that left nothing on a stream.
  void after_host_work(uint64_t number);

  // Without the marks, a replay is under a deadline only while somebody waits for it. Returns the setting before.
  bool mark_replays(bool wanted) { return std::exchange(marks_replays_, wanted); }

  // Makes `stream` wait for the unfinished calls on the stream with that identity.
  void order_after(const void* other, void* stream);

  struct Status {
    uint64_t finished_collectives = 0;
    bool replaying = false;  // A captured call is running.
    bool replay_moved = false;
  };
  // From any thread, with the GPU current. Only the watchdog may ask whether a replay has moved.
  Status poll(bool watch_replay);

 private:
  struct Pending {
    uint64_t number;
    uint64_t collectives;
    void* event;         // Null: over as soon as those before it are.
    const void* stream;  // Its identity.
  };

  void add(const Ticket& ticket, bool on_stream);
  bool retire_oldest();

  Gpu* gpu_;
  CallRecord& calls_;
  std::atomic<uint32_t>* replay_word_;
  std::atomic<bool> ever_captured_ = false;
  bool marks_replays_ = true;
  std::mutex mutex_;
  std::deque<Pending> pending_;
  std::vector<void*> spare_events_;
  uint64_t finished_collectives_ = 0;
};

}  // namespace anyccl::runtime
