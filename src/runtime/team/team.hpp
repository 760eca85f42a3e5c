#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "runtime/comm/failure.hpp"
#include "runtime/team/arena.hpp"
#include "runtime/team/layout.hpp"

namespace anyccl::runtime {

// How long a rank waits for its peers, and what can cut that short.
struct Patience {
  base::Clock::duration timeout = std::chrono::minutes(10);
  int (*interrupted)(void*) = nullptr;
  void* context = nullptr;

  bool is_interrupted() const { return interrupted != nullptr && interrupted(context) != 0; }
};

void write_note(const Failure& failure, FaultNote& note);
Failure read_note(const FaultNote& note);

// One rank's view of the ranks of its communicator that share its host: who is alive, what each has called, and the
// fault that has ended the communicator, if one has. Every back end has a team. Members are numbered from 0, in the
// order of their ranks.
class Team {
 public:
  // Lays out an empty team for these ranks.
  static Extent found(Arena& arena, uint64_t id, const std::vector<int>& ranks, int own_rank, size_t payload_bytes);

  // Joins; the destructor leaves.
  Team(std::shared_ptr<Arena> arena, Extent extent, const Card& card, const Patience& patience);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  size_t size() const { return size_; }
  // All ranks of the communicator are on this host.
  bool is_whole() const { return size_ == static_cast<size_t>(card().size); }
  size_t me() const { return me_; }
  int rank_of(size_t member) const { return header_.ranks[member]; }
  std::optional<size_t> member_of(int rank) const;
  const MemberSet& peers() const { return peers_; }
  Patience patience() const { return {timeout_.load(), patience_.interrupted, patience_.context}; }
  void set_timeout(base::Clock::duration timeout) { timeout_.store(timeout); }
  const std::shared_ptr<Arena>& arena() const { return arena_; }

  Extent extent() const { return mapping_->extent(); }
  TeamHeader& header() const { return header_; }
  Member& member(size_t index) const { return members_[index]; }
  const Card& card() const { return members_[me_].card; }
  CallRecord& calls() const { return members_[me_].calls; }
  std::byte* payload() const;

  RecordedCall record(const Call& call) const {
    return calls().add(signature_of(call), is_transfer(call.kind) ? member_of(call.root) : std::nullopt);
  }

  // Once everybody has joined: works out what the members have in common.
  void survey();
  // There are more members than processors for them.
  bool crowded() const { return crowded_; }
  bool shares_process(size_t index) const { return members_[index].process == arena_->process(); }

  void note_cpu() const {
    const int cpu = sched_getcpu();
    if (header_.cpus[me_].load(std::memory_order_relaxed) != cpu)
      header_.cpus[me_].store(cpu, std::memory_order_relaxed);
  }
  // One of `members` probably cannot run until this thread gives way.
  bool holds_up(const MemberSet& members) const;

  // Tells `anyccl status` whom this rank has been waiting for. Empty arguments: it waits no longer.
  void show_stall(const MemberSet& missing, std::optional<int> elsewhere, base::Clock::time_point since) const;

  // For a process that is about to exit, but may take long over it.
  void show_departure() const { members_[me_].presence.store(Presence::left); }

  // The members that have not joined yet.
  MemberSet absent() const;
  // Those of `members` that have exited, or have left the communicator.
  MemberSet gone(const MemberSet& members) const;

  bool faulted() const { return header_.fault_author.load() != 0; }
  // Ends the communicator for all members. The first fault stands. Safe from any thread.
  void raise(const Failure& failure);
  Failure fault() const;
  // Once there is a fault: writes this rank's dump, the first time.
  void dump_once() const noexcept;
  [[noreturn]] void throw_fault() const;
  [[noreturn]] void raise_and_throw(const Failure& failure);
  void throw_if_faulted() const {
    if (faulted()) throw_fault();
  }

 private:
  std::shared_ptr<Arena> arena_;
  std::shared_ptr<Mapping> mapping_;
  TeamHeader& header_;
  Member* members_;
  size_t size_;
  size_t me_;
  MemberSet peers_;
  Patience patience_;
  std::atomic<base::Clock::duration> timeout_{patience_.timeout};
  bool crowded_ = true;
  std::mutex fault_mutex_;
  std::string dump_folder_;
  mutable std::once_flag dumped_;
};

}  // namespace anyccl::runtime
