#include "runtime/backends/mpi/schedule.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/node/faults.hpp"
#include "runtime/reduce/reduce.hpp"

namespace anyccl::runtime::mpi {
namespace {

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

  std::vector<Task> make() && {
    const CollectiveFamily family = traits(call_.kind).family;
    // A reduction compares the signatures itself, since a small one travels with them.
    if (family != CollectiveFamily::reduction) compare_signatures(0);
    switch (family) {
      case CollectiveFamily::reduction:
        reduction();
        break;
      case CollectiveFamily::broadcast:
        broadcast();
        break;
      case CollectiveFamily::all_gather:
        all_gather();
        break;
      case CollectiveFamily::personalised:
        pairwise();
        break;
      case CollectiveFamily::barrier:
      case CollectiveFamily::point_to_point:
        break;
    }
    return std::move(tasks_);
  }

 private:
  Task& add() { return tasks_.emplace_back(); }

  Task& add_local(Call local) {
    Task& task = add();
    if (traits(local.kind).uneven) local.uneven = (task.local_parts = std::make_shared<UnevenParts>()).get();
    task.local = local;
    return task;
  }

  // Member i holds parts[i] of `buffer`, and gets the others.
  void add_local_all_gather(std::byte* buffer, std::vector<Part> parts) {
    const Part own = parts[member_];
    add_local({ANYCCL_ALL_GATHER_V, buffer + own.offset, buffer, own.bytes}).local_parts->out = std::move(parts);
  }

  // An average of floats is divided within each host, before a 16- or 8-bit sum can overflow. An average of integers is
  // divided at the end, since each division would truncate.
  bool divides_first() const { return traits(call_.dtype).is_float; }

  Call local_reduction(anyccl_collective kind, const void* in, void* out, size_t bytes) const {
    const bool sums = call_.op == ANYCCL_AVG && !divides_first();
    return {.kind = kind,
            .in = in,
            .out = out,
            .count = bytes / element_,
            .dtype = call_.dtype,
            .op = sums ? ANYCCL_SUM : call_.op,
            .divisor = hosts_.rank_count()};
  }

  std::function<void()> combining(std::byte* own, const std::byte* theirs, size_t bytes, bool own_first) const {
    return [=, kernels = &kernels_, dtype = call_.dtype, op = call_.op == ANYCCL_AVG ? ANYCCL_SUM : call_.op,
            count = bytes / element_] {
      const std::array<const void*, 2> sources = {own_first ? own : theirs, own_first ? theirs : own};
      fold(*kernels, dtype, op, {sources.data(), 2, count, own});
    };
  }

  void add_division(std::byte* data, size_t bytes) {
    if (call_.op != ANYCCL_AVG || divides_first()) return;
    add().then = [=, kernels = &kernels_, dtype = call_.dtype, count = bytes / element_, ranks = hosts_.rank_count()] {
      const void* source = data;
      fold(*kernels, dtype, ANYCCL_AVG,
           {.sources = &source, .source_count = 1, .count = count, .out = data, .divisor = ranks});
    };
  }

  // Every collective begins with this, which compares the signatures of all ranks. It also reduces the first `bytes` of
  // the input, and leaves the outcome in `result`, or in scratch.own if that is null.
  void compare_signatures(size_t bytes, std::byte* result = nullptr) {
    Scratch::SignedData& own = scratch_.own;
    add_local(bytes != 0 ? local_reduction(ANYCCL_REDUCE, call_.in, own.data.data(), bytes) : Call{});
    if (member_ == 0) {
      own.signature = signature_;
      if (tree_.is_paired()) add_signature_exchange(tree_.partner(), bytes, tree_.is_idle(), !tree_.is_idle(), true);
      for (size_t distance = 1; distance < tree_.places() && !tree_.is_idle(); distance *= 2) {
        add_signature_exchange(tree_.host_at(tree_.place() ^ distance), bytes, true, true, true);
      }
      if (tree_.is_paired()) add_signature_exchange(tree_.partner(), bytes, !tree_.is_idle(), tree_.is_idle(), false);
      if (bytes != 0) add_division(own.data.data(), bytes);
    }
    add_local({ANYCCL_BROADCAST, own.data.data(), result != nullptr ? result : own.data.data(), bytes});
  }

  void add_signature_exchange(size_t host, size_t bytes, bool sends, bool receives, bool combines) {
    const int peer = hosts_.ranks_on(host)[0];
    Task& task = add();
    task.uses_callers_memory = false;
    // The receive has room for the largest message, since the peer may have made another call than ours.
    if (receives) task.messages.push_back({false, peer, &scratch_.theirs, sizeof(Scratch::SignedData)});
    if (sends) task.messages.push_back({true, peer, &scratch_.own, offsetof(Scratch::SignedData, data) + bytes});
    if (!receives) return;
    task.then = [=, &scratch = scratch_, rank = rank_,
                 combine = combines
                               ? combining(scratch_.own.data.data(), scratch_.theirs.data.data(), bytes, host_ < host)
                               : nullptr] {
      if (scratch.theirs.signature != scratch.own.signature)
        throw mismatch_fault(rank, scratch.own.signature, peer, scratch.theirs.signature);
      if (combine) return combine();
      std::memcpy(scratch.own.data.data(), scratch.theirs.data.data(), bytes);
    };
  }

  void reduction() {
    const size_t total = larger_buffer(call_, static_cast<size_t>(hosts_.rank_count()));
    const bool keeps_all = !traits(call_.kind).in.per_rank && !traits(call_.kind).rooted;
    if (total <= Scratch::kPiggybackBytes) {
      compare_signatures(total, keeps_all ? call_.out_at(0) : nullptr);
      if (!keeps_all) add_copy_to_output(scratch_.own.data.data(), {0, total});
      return;
    }
    compare_signatures(0);
    // Several members of each host share the traffic between hosts. There are as many of these rails as the smallest
    // host has members.
    const size_t rails = hosts_.fewest_ranks();
    for (size_t offset = 0; offset < total; offset += Scratch::kChunkBytes) {
      const Part chunk = {offset, std::min(Scratch::kChunkBytes, total - offset)};
      std::byte* const data = keeps_all ? call_.out_at(offset) : scratch_.partial.data();
      const size_t count = chunk.bytes / element_;
      std::vector<Part> slices(local_ranks_.size());
      for (size_t rail = 0; rail < rails; ++rail) {
        const size_t first = count * rail / rails;
        slices[rail] = {first * element_, (count * (rail + 1) / rails - first) * element_};
      }
      const Part own = slices[member_];
      if (rails == local_ranks_.size() && count % rails == 0) {
        add_local(local_reduction(ANYCCL_REDUCE_SCATTER, call_.in_at(offset), data + own.offset, own.bytes));
      } else {
        add_local(local_reduction(ANYCCL_ALL_REDUCE, call_.in_at(offset), data, chunk.bytes));
      }
      if (own.bytes != 0) reduce_across_hosts(data + own.offset, own.bytes);
      add_local_all_gather(data, std::move(slices));
      if (!keeps_all) add_copy_to_output(data, chunk);
    }
    for (Task& task : tasks_) task.uses_callers_memory &= keeps_all;
  }

  // Reduces between the members that have the same index on each host, by recursive halving and then recursive
  // doubling. It follows the same tree as compare_signatures(), so the bits of a result do not depend on its size.
  void reduce_across_hosts(std::byte* data, size_t bytes) {
    const auto peer_on = [&](size_t host) { return hosts_.ranks_on(host)[member_]; };
    std::byte* const incoming = scratch_.incoming.data();
    if (tree_.is_idle()) {
      add().messages = {{true, peer_on(tree_.partner()), data, bytes}};
      add().messages = {{false, peer_on(tree_.partner()), data, bytes}};
      return;
    }
    if (tree_.is_paired()) {
      tasks_.push_back({.messages = {{false, peer_on(tree_.partner()), incoming, bytes}},
                        .then = combining(data, incoming, bytes, true)});
    }
    std::vector<Task> doubling;
    Part kept = {0, bytes};
    for (size_t distance = 1; distance < tree_.places(); distance *= 2) {
      const int peer = peer_on(tree_.host_at(tree_.place() ^ distance));
      const bool lower = (tree_.place() & distance) == 0;
      Part given = kept;
      // In the last step the two hosts exchange all that they hold. That moves as many bytes as halving and doubling
      // once more, and saves a message.
      if (2 * distance < tree_.places()) {
        const size_t half = kept.bytes / element_ / 2 * element_;
        (lower ? kept : given).bytes = half;
        Part& upper = lower ? given : kept;
        upper = {upper.offset + half, upper.bytes - half};
        doubling.push_back({.messages = {{false, peer, data + given.offset, given.bytes},
                                         {true, peer, data + kept.offset, kept.bytes}}});
      }
      tasks_.push_back(
          {.messages = {{false, peer, incoming, kept.bytes}, {true, peer, data + given.offset, given.bytes}},
           .then = combining(data + kept.offset, incoming, kept.bytes, lower)});
    }
    add_division(data + kept.offset, kept.bytes);
    tasks_.insert(tasks_.end(), doubling.rbegin(), doubling.rend());
    if (tree_.is_paired()) add().messages = {{true, peer_on(tree_.partner()), data, bytes}};
  }

  // Copies this rank's share of a reduced chunk to its output.
  void add_copy_to_output(const std::byte* data, const Part& chunk) {
    if (!call_.has_output(rank_)) return;
    const Part wanted = call_.part_for(rank_);
    const size_t first = std::max(wanted.offset, chunk.offset);
    const size_t end = std::min(wanted.end(), chunk.end());
    if (first >= end) return;
    add().then = [=, to = call_.out_at(first - wanted.offset)] {
      std::memcpy(to, data + (first - chunk.offset), end - first);
    };
  }

  // The data goes down a binomial tree of hosts, and is then broadcast within each host.
  void broadcast() {
    const size_t hosts = hosts_.count();
    const size_t root_host = hosts_.host_of(call_.root);
    const auto leader = [&](size_t steps) {
      return steps == 0 ? call_.root : hosts_.ranks_on((root_host + steps) % hosts)[0];
    };
    const size_t steps = (host_ + hosts - root_host) % hosts;
    const void* const source = rank_ == call_.root ? call_.in : call_.out;
    if (rank_ == leader(steps)) {
      if (steps != 0) add().messages = {{false, leader(steps - std::bit_floor(steps)), call_.out, call_.bytes()}};
      for (size_t distance = steps == 0 ? 1 : 2 * std::bit_floor(steps); steps + distance < hosts; distance *= 2) {
        add().messages = {{true, leader(steps + distance), source, call_.bytes()}};
      }
    }
    add_local({.kind = ANYCCL_BROADCAST,
               .in = source,
               .out = call_.out,
               .count = call_.bytes(),
               .root = static_cast<int>(hosts_.member_of(leader(steps)))});
  }

  // Each rank's part crosses to each other host once, to one member there, which shares it with the other members.
  void all_gather() {
    const auto holder = [&](int source, size_t host) {
      return hosts_.host_of(source) == host ? hosts_.member_of(source)
                                            : static_cast<size_t>(source) % hosts_.ranks_on(host).size();
    };
    Task& crossing = add();
    std::vector<std::vector<Part>> rounds;
    std::vector<size_t> held(local_ranks_.size());
    for (int source = 0; source < hosts_.rank_count(); ++source) {
      const size_t member = holder(source, host_);
      const Part part = call_.part_from(source);
      if (member == member_ && source != rank_)
        crossing.messages.push_back({false, source, call_.out_at(part.offset), part.bytes});
      if (held[member] == rounds.size()) rounds.emplace_back(local_ranks_.size());
      rounds[held[member]++][member] = part;
    }
    for (size_t host = 0; host < hosts_.count(); ++host) {
      if (host != host_)
        crossing.messages.push_back({true, hosts_.ranks_on(host)[holder(rank_, host)], call_.in, call_.bytes()});
    }
    crossing.then = [from = call_.in, to = call_.out_at(call_.part_from(rank_).offset), bytes = call_.bytes()] {
      if (bytes != 0 && from != to) std::memcpy(to, from, bytes);
    };
    for (std::vector<Part>& round : rounds) add_local_all_gather(call_.out_at(0), std::move(round));
  }

  // In gather, scatter and all-to-all, every part has a single destination and goes straight there.
  void pairwise() {
    if (call_.uneven != nullptr) compare_counts();
    Task& task = add_local({.kind = ANYCCL_ALL_TO_ALL_V, .in = call_.in, .out = call_.out, .dtype = call_.dtype});
    for (int peer = 0; peer < hosts_.rank_count(); ++peer) {
      const Part outgoing = call_.flows(rank_, peer) ? call_.part_for(peer) : Part{};
      const Part incoming = call_.flows(peer, rank_) ? call_.part_from(peer) : Part{};
      if (hosts_.host_of(peer) == host_) {
        task.local_parts->in.push_back(outgoing);
        task.local_parts->out.push_back(incoming);
      } else {
        task.messages.push_back({false, peer, call_.out_at(incoming.offset), incoming.bytes});
        task.messages.push_back({true, peer, call_.in_at(outgoing.offset), outgoing.bytes});
      }
    }
  }

  void compare_counts() {
    struct Counts {
      UnevenParts own;
      std::vector<Part> announced;
    };
    const auto counts = std::make_shared<Counts>(Counts{*call_.uneven, call_.uneven->out});
    Task& task = add();
    task.uses_callers_memory = false;
    for (size_t peer = 0; peer < counts->announced.size(); ++peer) {
      const int rank = static_cast<int>(peer);
      if (hosts_.host_of(rank) == host_) continue;
      task.messages.push_back({false, rank, &counts->announced[peer].bytes, sizeof(size_t)});
      task.messages.push_back({true, rank, &counts->own.in[peer].bytes, sizeof(size_t)});
    }
    task.then = [counts, rank = rank_, dtype = call_.dtype] {
      for (size_t peer = 0; peer < counts->announced.size(); ++peer) {
        const size_t announced = counts->announced[peer].bytes;
        const size_t expected = counts->own.out[peer].bytes;
        if (announced != expected) throw part_mismatch_fault(dtype, static_cast<int>(peer), announced, rank, expected);
      }
    };
    // This round keeps a rank whose own counts are right from succeeding while another rank fails.
    compare_signatures(0);
  }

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

}  // namespace

std::vector<Task> schedule_collective(const ScheduleContext& context, const Call& call, const Signature& signature) {
  return Scheduler(context, call, signature).make();
}

std::vector<Task> schedule_transfer(int rank, const Call& call, const Signature& signature) {
  const int peer = call.peer;
  const auto sent = std::make_shared<Signature>(signature);
  if (call.kind == ANYCCL_SEND) {
    return {{.messages = {{true, peer, sent.get(), sizeof signature}, {true, peer, call.in, call.bytes()}},
             .memory = sent}};
  }
  const auto check = [=] {
    if (sent->count != signature.count || sent->dtype != signature.dtype)
      throw pair_mismatch_fault(peer, describe(*sent), rank, describe(signature));
  };
  return {{.messages = {{false, peer, sent.get(), sizeof signature}}, .then = check},
          {.messages = {{false, peer, call.out, call.bytes()}}}};
}

}  // namespace anyccl::runtime::mpi
