#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/gpu/gpu.hpp"
#include "runtime/monitor/call_timer.hpp"
#include "runtime/monitor/replay_marks.hpp"
#include "runtime/node/call_record.hpp"

namespace anyccl::runtime {

// Follows queued calls to their end, and keeps `started` and `finished` in the call record up to date.
//
// An event is recorded after each queued call. On HIP, whose events cannot be queried safely, the stream writes to a
// CompletionWord instead, and only calls that order_after() may have to wait for get an event too.
//
// A communicator's calls run in order, so one queue of events is enough. Captured calls count as finished at once, and
// ReplayMarks follows the replays of those that go to a vendor's library.
class Tracker {
 public:
  // `gpu` is null for a library that works on host memory, whose calls finish before they return.
  Tracker(Gpu* gpu, CallRecord& calls, TimingRecord& timings, bool has_library);

  // Call this when the communicator has ended, with the GPU current.
  void release_events();

  struct TrackedCall {
    uint64_t number;
    uint64_t collectives;  // How many collectives the rank has called, up to and including this call.
    void* stream;
    bool captured;
    bool marked = false;
    bool own_kernels = false;
    bool timed = false;
  };

  // These go around the queueing of a call that is on record, with the GPU current. Kernels that report their own
  // stalls get no marks.
  TrackedCall before(uint64_t number, const Call& call, bool captured, bool reports_stalls);
  void after(const TrackedCall& call);
  // Ends a call that has left nothing on a stream.
  void after_host_work(uint64_t number);

  // Without the marks, a replay is under a deadline only while the program waits for it in anyccl_wait.
  void disable_replay_marks() { marks_replays_ = false; }
  bool marks_replays() const { return marks_replays_; }

  // Makes `stream` wait for the unfinished calls of our own kernels on another stream, which `other` gives by its
  // identity_of().
  void order_after(const void* other, void* stream);

  // Returns the number of the newest call that is not known to have finished, or 0 if there is none.
  uint64_t newest_pending();
  // Polls, and returns whether that call or an earlier one is still unfinished.
  bool is_pending(uint64_t number);

  struct Status {
    uint64_t finished_collectives = 0;
    ReplayMarks::Status replay{};
  };
  // Both note which calls have finished, and need the GPU to be current. Any thread may call the first, which returns
  // how many collectives have finished.
  uint64_t poll();
  Status poll_from_monitor();

 private:
  struct Pending {
    uint64_t number;
    uint64_t collectives;
    const void* stream;  // The stream's identity_of().
    // With neither of these, the call is over as soon as those before it are.
    void* event = nullptr;
    CompletionWord completion{};
  };

  void add(const TrackedCall& call, bool on_stream);
  std::unique_lock<std::mutex> lock_unless_stuck();
  bool has_finished(const Pending& call) const;
  bool finish_oldest();

  Gpu* gpu_;
  CallRecord& calls_;
  TimingRecord& timings_;
  std::optional<CallTimer> timer_;
  std::optional<ReplayMarks> replay_marks_;
  std::atomic<bool> marks_replays_ = true;
  std::mutex mutex_;
  std::deque<Pending> pending_;
  std::vector<void*> spare_events_;
  std::atomic<uint64_t> finished_collectives_ = 0;
};

}  // namespace anyccl::runtime
