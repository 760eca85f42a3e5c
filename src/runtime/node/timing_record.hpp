#pragma once

#include <algorithm>
#include <vector>

#include "base/clock.hpp"
#include "runtime/core/call.hpp"
#include "runtime/node/seqlock.hpp"

namespace anyccl::runtime {

// How long a rank spent in one collective.
struct Timing {
  uint64_t sequence = 0;  // The call's place among the collectives.
  uint64_t level = 0;     // It stands for two to this power of calls.
  int64_t called_at_ns = 0;
  uint64_t duration_ns = 0;
};

// A sample of a rank's timings, in shared memory. arrivals.hpp says what they are for.
//
// At level n a rank times the calls whose hashed number begins with n zero bits. Each rank sets its level by its own
// rate of calls, and the calls of a higher level are among those of a lower one, so ranks time the same calls without
// having to agree. The hash is a multiple of the golden ratio, which favours no place in a program's step.
class TimingRecord {
 public:
  static constexpr size_t kKept = 512;

  // Only a call that no rank can finish before all have begun it tells who came last.
  static bool suits(const Call& call) {
    if (traits(call.kind).rooted || is_point_to_point(call.kind) || call.uneven != nullptr) return false;
    return call.count != 0 || call.kind == ANYCCL_BARRIER;
  }
  // The calling thread asks this of each collective. After a burst of calls, a high level would leave the next sample
  // far off, so the rate is also looked at now and then.
  bool samples(uint64_t sequence) {
    if (sequence % 64 == 0) [[unlikely]]
      lower_level_if_slow(sequence, base::Clock::now());
    return (sequence * 0x9e3779b97f4a7c15 & mask_) == 0;
  }

  // The thread that makes a sampled call begins its timing. One thread at a time adds the finished ones, in order.
  Timing begin(uint64_t sequence);
  void add(const Timing& timing);

  // Any process may call this. The oldest comes first.
  std::vector<Timing> recent() const;

 private:
  void lower_level_if_slow(uint64_t sequence, base::Clock::time_point now);
  void start_batch(uint64_t sequence, base::Clock::time_point now);

  uint64_t mask_;
  uint64_t begun_;
  uint64_t in_batch_;
  uint64_t batch_began_with_;
  base::Clock::time_point batch_began_at_;
  std::atomic<uint64_t> added_;
  std::array<Seqlock<Timing>, kKept> timings_;
};

}  // namespace anyccl::runtime
