// Plays the schedules of all ranks of a job across hosts in one thread, which allows many layouts of hosts.
#include "runtime/backends/multi_host/schedule.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <random>

#include "runtime/reduce/reduce.hpp"

namespace anyccl::runtime::multi_host {
namespace {

using Numbers = std::vector<int64_t>;

class Simulation {
 public:
  explicit Simulation(const std::vector<uint64_t>& host_ids) : hosts_(host_ids), ranks_(host_ids.size()) {}

  // Returns the bytes that cross between hosts.
  size_t run(const std::vector<Call>& calls) {
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
      Rank& each = ranks_[rank];
      each.tasks =
          schedule_collective({hosts_, static_cast<int>(rank), chosen_kernels(), *each.scratch}, calls[rank], {});
      each.next = 0;
    }
    bytes_sent_ = 0;
    for (bool moved = true; moved;) {
      moved = false;
      for (int rank = 0; rank < hosts_.rank_count(); ++rank) moved |= advance(rank);
    }
    for (const Rank& each : ranks_) EXPECT_EQ(each.next, each.tasks.size());
    for (const auto& [ends, messages] : in_flight_) EXPECT_TRUE(messages.empty());
    return bytes_sent_;
  }

 private:
  struct Rank {
    std::unique_ptr<Scratch> scratch = std::make_unique_for_overwrite<Scratch>();
    std::vector<Task> tasks;
    size_t next = 0;
    bool has_sent = false;

    const Task* task() const { return next < tasks.size() ? &tasks[next] : nullptr; }
  };

  Rank& at(int rank) { return ranks_[static_cast<size_t>(rank)]; }

  bool advance(int rank) {
    Rank& self = at(rank);
    if (self.task() == nullptr) return false;
    if (self.task()->local) return run_local(hosts_.ranks_on(hosts_.host_of(rank)));
    const bool sends = !std::exchange(self.has_sent, true);
    for (const Message& message : self.task()->messages) {
      if (!sends || !message.sends || message.bytes == 0) continue;
      in_flight_[{rank, message.peer}].emplace_back(static_cast<const char*>(message.data), message.bytes);
      bytes_sent_ += message.bytes;
    }
    for (const Message& message : self.task()->messages) {
      if (message.sends || message.bytes == 0) continue;
      std::deque<std::string>& queue = in_flight_[{message.peer, rank}];
      if (queue.empty()) return sends;
      EXPECT_LE(queue.front().size(), message.bytes);
      queue.front().copy(static_cast<char*>(const_cast<void*>(message.data)), message.bytes);
      queue.pop_front();
    }
    if (self.task()->then) self.task()->then();
    self.has_sent = false;
    ++self.next;
    return true;
  }

  // Every output is the sum of the parts that flow to its place, which covers copies too.
  bool run_local(const std::vector<int>& members) {
    std::vector<Call> calls;
    for (const int rank : members) {
      const Task* task = at(rank).task();
      if (task == nullptr || !task->local) return false;
      calls.push_back(*task->local);
    }
    std::map<std::byte*, Numbers> sums;
    for (size_t to = 0; to < calls.size() && calls[0].kind != ANYCCL_BARRIER; ++to) {
      for (size_t from = 0; from < calls.size(); ++from) {
        if (!calls[to].flows(static_cast<int>(from), static_cast<int>(to))) continue;
        const Part source = calls[from].part_for(static_cast<int>(to));
        const Part target = calls[to].part_from(static_cast<int>(from));
        EXPECT_EQ(source.bytes, target.bytes);
        if (source.bytes == 0) continue;
        Numbers& sum = sums.try_emplace(calls[to].out_at(target.offset), target.bytes / sizeof(int64_t)).first->second;
        const auto* values = reinterpret_cast<const int64_t*>(calls[from].in_at(source.offset));
        std::transform(sum.begin(), sum.end(), values, sum.begin(), std::plus());
      }
    }
    for (const auto& [out, sum] : sums) std::memcpy(out, sum.data(), sum.size() * sizeof(int64_t));
    for (const int rank : members) ++at(rank).next;
    return true;
  }

  Hosts hosts_;
  std::vector<Rank> ranks_;
  std::map<std::pair<int, int>, std::deque<std::string>> in_flight_;
  size_t bytes_sent_ = 0;
};

// Averages integers, checks every rank's result, and returns the bytes that cross between hosts.
size_t check_average(const std::vector<uint64_t>& host_ids, anyccl_collective kind, const std::vector<size_t>& counts,
                     int root) {
  UnevenParts parts;
  for (const size_t count : counts) parts.in.push_back({parts.in.empty() ? 0 : parts.in.back().end(), count * 8});
  const size_t ranks = host_ids.size();
  const size_t total = parts.in.back().end() / 8;
  const bool scatters = traits(kind).in.per_rank;
  std::vector<Numbers> buffers(ranks, Numbers(total));
  std::vector<Call> calls;
  Numbers sums(total);
  for (size_t rank = 0; rank < ranks; ++rank) {
    for (size_t i = 0; i < total; ++i) sums[i] += buffers[rank][i] = static_cast<int64_t>(i * (rank + 1) + rank * rank);
    calls.push_back({.kind = kind,
                     .in = buffers[rank].data(),
                     .out = buffers[rank].data() + (scatters ? parts.in[rank].offset / 8 : 0),
                     .count = scatters ? counts[rank] : total,
                     .dtype = ANYCCL_I64,
                     .op = ANYCCL_AVG,
                     .root = root,
                     .uneven = traits(kind).uneven ? &parts : nullptr});
  }
  const size_t bytes = Simulation(host_ids).run(calls);
  for (int64_t& sum : sums) sum /= static_cast<int64_t>(ranks);
  for (size_t rank = 0; rank < ranks; ++rank) {
    if (!calls[rank].has_output(static_cast<int>(rank))) continue;
    const auto* out = static_cast<const int64_t*>(calls[rank].out);
    EXPECT_TRUE(std::equal(out, out + calls[rank].count, sums.begin() + (out - buffers[rank].data()))) << rank;
  }
  return bytes;
}

TEST(Schedules, ReductionsAreRightOnAnyLayoutOfHosts) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  for (size_t hosts = 1; hosts <= 12; ++hosts) {
    SCOPED_TRACE(hosts);
    std::vector<uint64_t> host_ids;
    for (uint64_t host = 0; host < hosts; ++host) host_ids.insert(host_ids.end(), 1 + hosts % 2 + random() % 3, host);
    std::ranges::shuffle(host_ids, random);
    // With three hosts, the data takes several chunks.
    std::vector<size_t> counts(host_ids.size(), (hosts == 3 ? 600'000 : 5000) / host_ids.size());
    check_average(host_ids, ANYCCL_ALL_REDUCE, counts, 0);
    check_average(host_ids, ANYCCL_REDUCE_SCATTER, counts, 0);
    for (size_t root = 0; root < (hosts == 3 ? 1 : host_ids.size()); ++root)
      check_average(host_ids, ANYCCL_REDUCE, counts, static_cast<int>(root));
    for (size_t& count : counts) count = random() % 3 == 0 ? 0 : count + random() % (2 * count);
    check_average(host_ids, ANYCCL_REDUCE_SCATTER_V, counts, 0);
  }
}

TEST(Schedules, ReduceAndReduceScatterMoveFewerBytesThanAllReduce) {
  const auto share = [](const std::vector<uint64_t>& host_ids, anyccl_collective kind) {
    const std::vector<size_t> counts(host_ids.size(), 16384);
    return static_cast<double>(check_average(host_ids, kind, counts, 0)) /
           static_cast<double>(check_average(host_ids, ANYCCL_ALL_REDUCE, counts, 0));
  };
  EXPECT_NEAR(share({0, 0, 1, 1}, ANYCCL_REDUCE_SCATTER), 0.5, 0.01);
  EXPECT_NEAR(share({0, 1, 2, 3, 4, 5, 6, 7}, ANYCCL_REDUCE_SCATTER), 0.5, 0.01);
  EXPECT_NEAR(share({0, 0, 1, 1}, ANYCCL_REDUCE), 0.5, 0.01);
  EXPECT_NEAR(share({0, 1, 2, 3, 4, 5, 6, 7}, ANYCCL_REDUCE), 8.0 / 14, 0.01);
}

}  // namespace
}  // namespace anyccl::runtime::multi_host
