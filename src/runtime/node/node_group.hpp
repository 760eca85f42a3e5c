#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/mutexes.hpp"
#include "runtime/core/failure.hpp"
#include "runtime/core/wait_policy.hpp"
#include "runtime/node/arena.hpp"
#include "runtime/node/layout.hpp"

namespace anyccl::runtime {

void write_fault(const Failure& failure, FaultRecord& record);
Failure read_fault(const FaultRecord& record);

// The name under which messages show this host.
std::string host_name();

// The ranks of a communicator that share a host, as one of them sees them. Through shared memory it tells who is alive,
// what each has called, and which fault has ended the communicator, if any has. Every back end has a node group, so the
// handling of faults is written once. Its members are numbered from 0, in the order of their ranks.
class NodeGroup {
 public:
  // Writes the header of an empty node group for these ranks, and returns its memory.
  static std::shared_ptr<Mapping> lay_out(Arena& arena, uint64_t id, const std::vector<int>& ranks, int own_rank,
                                          size_t payload_bytes);

  // Joins the group, which the destructor leaves. `origin` is the call that is creating the communicator.
  NodeGroup(std::shared_ptr<Arena> arena, std::shared_ptr<Mapping> memory, const PeerInfo& info,
            const WaitPolicy& wait_policy, const Signature& origin);
  NodeGroup(const NodeGroup&) = delete;
  NodeGroup& operator=(const NodeGroup&) = delete;
  ~NodeGroup();

  size_t size() const { return size_; }
  // Whether all ranks of the communicator are on this host.
  bool has_all_ranks() const { return size_ == static_cast<size_t>(info().size); }
  size_t me() const { return me_; }
  int rank_of(size_t member) const { return header_.ranks[member]; }
  std::optional<size_t> member_of(int rank) const;
  // All members but this one.
  const MemberSet& peers() const { return peers_; }
  WaitPolicy wait_policy() const { return {timeout_.load(), wait_policy_.interrupted, wait_policy_.context}; }
  void set_timeout(base::Clock::duration timeout) { timeout_.store(timeout); }
  // Asks the wait policy's CreationCheck, until end_creation(). Both are for the thread that creates the communicator.
  std::optional<Failure> outside_fault() const { return wait_policy_.outside_fault(); }
  void end_creation() { wait_policy_.creation_check = nullptr; }
  bool assumes_one_host() const { return wait_policy_.assumes_one_host; }
  const Signature& origin() const { return origin_; }
  const std::shared_ptr<Arena>& arena() const { return arena_; }

  Extent extent() const { return mapping_->extent(); }
  NodeHeader& header() const { return header_; }
  Member& member(size_t index) const { return members_[index]; }
  const PeerInfo& info() const { return members_[me_].info; }
  CallRecord& calls() const { return members_[me_].calls; }
  TimingRecord& timings() const { return members_[me_].timings; }
  std::byte* payload() const;

  // The creator calls this before it tells a member where the group lies, so that the memory stays until that member
  // has left or died. drop_reference() takes that back, for a member that will never join.
  void add_reference(size_t index) const;
  void drop_reference(size_t index) const;
  // Calls Arena::drop_reference for the extent once all members have left. It is for memory that the peers may still be
  // about to map when a fault ends its set-up, so it takes only one extent.
  void drop_reference_at_end(Extent extent) const { members_[me_].abandoned = extent; }

  // Compares the number of members with that of the CPUs which they may use. Call it once all have joined.
  void check_oversubscription();
  bool oversubscribed() const { return oversubscribed_; }
  bool shares_process(size_t index) const { return members_[index].process == arena_->process(); }
  // Whether all members are threads of this process.
  bool is_one_process() const {
    bool all = true;
    peers().for_each([&](size_t member) { all &= shares_process(member); });
    return all;
  }

  void publish_cpu() const {
    const int cpu = sched_getcpu();
    if (header_.cpus[me_].load(std::memory_order_relaxed) != cpu)
      header_.cpus[me_].store(cpu, std::memory_order_relaxed);
  }
  // Whether one of `members` last ran on this thread's CPU, and so probably cannot run until this thread yields.
  bool shares_cpu_with(const MemberSet& members) const;

  // Tells the peers and `anyccl status` whom this rank has been waiting for. `elsewhere` is a rank on another host.
  void publish_stall(const MemberSet& missing, std::optional<int> elsewhere, base::Clock::time_point since) const;
  void clear_stall() const { publish_stall({}, {}, {}); }

  // The host's reporter passes on whom the ranks of all hosts are waiting for. That is forgotten after a few seconds.
  void publish_holdup(const std::optional<Failure>& holdup) const;
  std::optional<Failure> holdup() const;

  // Tells the peers that this rank has left. It is for a process that is exiting, but may take long over it.
  void publish_departure() const { members_[me_].presence.store(Presence::left); }

  // The members that have not joined yet.
  MemberSet absent() const;
  // Those of `members` that have exited, or have left the communicator.
  MemberSet gone(const MemberSet& members) const;
  // The peers whose processes have ended without leaving the communicator, other than by a normal exit.
  MemberSet crashed() const;
  // The peers whose processes are stopped, as by SIGSTOP or a debugger. This reads /proc, so it is for error messages.
  MemberSet stopped() const;

  bool faulted() const { return header_.fault_author.load() != 0; }
  // Ends the communicator for all members. Only the first fault counts. Any thread may call this.
  void raise(const Failure& failure);
  Failure fault() const;
  // Writes this rank's dump if ANYCCL_DUMP_DIR asks for one and it has not been written. Call it only after a fault.
  void dump_once() const noexcept;
  [[noreturn]] void throw_fault() const;
  [[noreturn]] void raise_and_throw(const Failure& failure);
  void throw_if_faulted() const {
    if (faulted()) throw_fault();
  }
  // Runs work that the peers count on. If it throws, they would wait in vain, so the error becomes the fault.
  template <class Action>
  auto fault_on_error(Action action) {
    try {
      return action();
    } catch (...) {
      raise_and_throw(current_failure());
    }
  }

 private:
  void free_memory() noexcept;

  std::shared_ptr<Arena> arena_;
  std::shared_ptr<Mapping> mapping_;
  NodeHeader& header_;
  Member* members_;
  size_t size_;
  size_t me_;
  MemberSet peers_;
  WaitPolicy wait_policy_;
  std::atomic<base::Clock::duration> timeout_{wait_policy_.timeout};
  bool oversubscribed_ = true;
  Signature origin_;
  base::SignalBlockingMutex fault_mutex_;
  std::string dump_folder_;
  mutable base::SignalBlockingMutex dump_mutex_;
  mutable bool dumped_ = false;
};

}  // namespace anyccl::runtime
