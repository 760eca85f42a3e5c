// Makes the schedule of one collective. schedule_reductions.cpp has the reductions, and schedule.cpp all else.
#pragma once

#include <bit>
#include <span>

#include "runtime/backends/multi_host/schedule.hpp"

namespace anyccl::runtime::multi_host {

// The order in which the hosts' data is combined. It is a balanced tree whose number of places is a power of two. If
// there are more hosts than places, the first hosts form pairs, and the second of each pair leaves the work to the
// first.
class Tree {
 public:
  Tree(size_t hosts, size_t host) : places_(std::bit_floor(hosts)), pairs_(hosts - places_), host_(host) {}

  size_t places() const { return places_; }
  bool is_paired() const { return host_ < 2 * pairs_; }
  bool is_idle() const { return is_paired() && host_ % 2 == 1; }
  size_t partner() const { return host_ ^ 1; }
  size_t place() const { return is_paired() ? host_ / 2 : host_ - pairs_; }
  size_t host_at(size_t place) const { return place < pairs_ ? 2 * place : place + pairs_; }

 private:
  size_t places_;
  size_t pairs_;
  size_t host_;
};

class Scheduler {
 public:
  Scheduler(const ScheduleContext& context, const Call& call, const Signature& signature)
      : hosts_(context.hosts),
        kernels_(context.kernels),
        scratch_(context.scratch),
        call_(call),
        signature_(signature),
        rank_(context.rank),
        host_(hosts_.host_of(rank_)),
        member_(hosts_.member_of(rank_)),
        local_ranks_(hosts_.ranks_on(host_)),
        tree_(hosts_.count(), host_),
        element_(traits(call.dtype).bytes) {}

  std::vector<Task> make() &&;

 private:
  Task& add() { return tasks_.emplace_back(); }
  Task& add_local(Call local);
  void add_local_all_gather(std::byte* buffer, std::vector<Part> parts);
  void compare_signatures(size_t bytes, std::byte* result = nullptr);
  void add_signature_exchange(size_t host, size_t bytes, bool sends, bool receives, bool combines);
  void compare_counts();

  void broadcast();
  void all_gather();
  void pairwise();

  void reduction();
  void reduce_in_chunks(size_t total);
  void reduce_across_hosts(std::byte* data, size_t bytes, std::optional<size_t> root_host);
  void reduce_scatter(size_t total);
  void reduce_scatter_pieces(const std::vector<int>& order, const std::vector<Part>& pieces, size_t out_offset);
  Part scatter_across_hosts(std::byte* data, std::span<const size_t> bytes_for_host);

  bool divides_first() const;
  Call local_reduction(anyccl_collective kind, const void* in, void* out, size_t bytes) const;
  std::function<void()> combining(std::byte* own, const std::byte* theirs, size_t bytes, bool own_first) const;
  void add_combining_exchange(size_t host, std::byte* data, Part kept, Part given);
  void add_division(std::byte* data, size_t bytes);
  void add_copy_to_output(const std::byte* data, const Part& chunk);
  // The member of that host that shares a rail with this rank.
  int peer_on(size_t host) const { return hosts_.ranks_on(host)[member_]; }

  const Hosts& hosts_;
  const CpuKernels& kernels_;
  Scratch& scratch_;
  const Call& call_;
  const Signature& signature_;
  int rank_;
  size_t host_;
  size_t member_;
  const std::vector<int>& local_ranks_;
  Tree tree_;
  size_t element_;
  std::vector<Task> tasks_;
};

}  // namespace anyccl::runtime::multi_host
