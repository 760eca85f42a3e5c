// Finds the ranks that arrive last at collectives, and what that costs the job.
//
// All ranks finish a call such as an all-reduce at about the same moment. So the one that spent the least time in it
// came last, and no two clocks have to be compared. The margin of a call is how much longer the other ranks spent in it
// on average, which is how long they waited. A rank's cost is the sum of the margins of the calls at which it came
// last, over the time that all calls span. The gap to the next-to-last rank would not do, because the ranks of a slow
// host come late together.
//
// Some rank is always last, so a rank is called slow only if chance is unlikely to have given it so large a share of
// all margins, and if such ranks together cost enough to matter. The test is Chernoff's bound for a proportion. A few
// large margins count as few samples in it, so one hiccup blames nobody.
#pragma once

#include <array>
#include <map>
#include <span>
#include <string>

#include "runtime/node/timing_record.hpp"

namespace anyccl::runtime {

// What some ranks' timings of one collective have in common.
struct Arrival {
  uint64_t sequence = 0;
  uint64_t level = 0;
  int64_t called_at_ns = 0;  // By the clock of the first rank that was merged.
  uint64_t shortest_ns = UINT64_MAX;
  uint64_t total_ns = 0;
  int32_t last_rank = 0;
  uint32_t ranks = 0;

  static Arrival of(int rank, const Timing& timing);
  void merge(const Arrival& other);
};

// It is plain data, so that it can lie in shared memory and cross the network.
struct LateRanks {
  struct Entry {
    int32_t rank;
    uint32_t is_slow;
    uint32_t last_per_million;  // How many calls it was the last to arrive at.
    uint32_t cost_per_million;  // How much of their time the other ranks have waited in those calls.
  };
  uint32_t samples = 0;
  uint32_t count = 0;
  std::array<Entry, 3> entries{};  // The costliest comes first.

  std::span<const Entry> ranks() const { return std::span(entries).first(std::min<size_t>(count, entries.size())); }
};

// `arrivals` are in order, and each covers all of `size` ranks. With too few of them the result has no ranks.
LateRanks find_late_ranks(std::span<const Arrival> arrivals, size_t size);

// Returns a sentence, or "" if the result has no ranks.
std::string describe(const LateRanks& late);

}  // namespace anyccl::runtime
