#include "runtime/backends/mpi/schedule.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/reduce/reduce.hpp"
#include "runtime/team/faults.hpp"

namespace anyccl::runtime::mpi {
namespace {

// The order in which hosts are combined: a balanced tree over a power of two of places. While there are too many
// hosts, the first ones pair up, and the second of each pair leaves the work to the first.
class Tree {
 public:
  Tree(size_t hosts, size_t host) : places_(std::bit_floor(hosts)), pairs_(hosts - places_), host_(host) {}

  size_t places() const { return places_; }
  bool is_paired() const { return host_ < 2 * pairs_; }
  bool sits_out() const { return is_paired() && host_ % 2 == 1; }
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
  Scheduler(const Setting& setting, const Call& call, const Signature& signature)
      : hosts_(setting.hosts),
        kernels_(setting.kernels),
        scratch_(setting.scratch),
        call_(call),
        signature_(signature),
        rank_(setting.rank),
        host_(hosts_.host_of(rank_)),
        member_(hosts_.member_of(rank_)),
        neighbours_(hosts_.ranks_on(host_)),
        tree_(hosts_.count(), host_),
        element_(traits(call.dtype).bytes) {}

  std::vector<Stage> make() && {
    if (traits(call_.kind).reduces) {
      reduction();
      return std::move(stages_);
    }
    agree(0);
    if (call_.kind == ANYCCL_BROADCAST) {
      broadcast();
    } else if (call_.kind == ANYCCL_ALL_GATHER || call_.kind == ANYCCL_ALL_GATHER_V) {
      all_gather();
    } else if (call_.kind != ANYCCL_BARRIER) {
      pairwise();
    }
    return std::move(stages_);
  }

 private:
  Stage& add() { return stages_.emplace_back(); }

  Stage& add_local(Call local) {
    local.declared = &signature_;
    Stage& stage = add();
    if (is_uneven(local.kind)) local.uneven = (stage.local_parts = std::make_shared<UnevenParts>()).get();
    stage.local = local;
    return stage;
  }

  // Member i holds parts[i] of `buffer`, and gets the others.
  void add_local_sharing(std::byte* buffer, std::vector<Part> parts) {
    const Part own = parts[member_];
    add_local({ANYCCL_ALL_GATHER_V, buffer + own.offset, buffer, own.bytes}).local_parts->out = std::move(parts);
  }

  // An average of floats is divided within each host, where a 16- or 8-bit sum cannot overflow yet. One of integers is
  // divided last, since division truncates.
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

  // The opening of every collective. It leaves the reduction of the first `bytes` of the input in scratch.own, or in
  // `result` if that is given.
  void agree(size_t bytes, std::byte* result = nullptr) {
    Scratch::Packet& own = scratch_.own;
    add_local(bytes != 0 ? local_reduction(ANYCCL_REDUCE, call_.in, own.data.data(), bytes) : Call{});
    if (member_ == 0) {
      own.signature = signature_;
      if (tree_.is_paired()) add_packets(tree_.partner(), bytes, tree_.sits_out(), !tree_.sits_out(), true);
      for (size_t distance = 1; distance < tree_.places() && !tree_.sits_out(); distance *= 2) {
        add_packets(tree_.host_at(tree_.place() ^ distance), bytes, true, true, true);
      }
      if (tree_.is_paired()) add_packets(tree_.partner(), bytes, !tree_.sits_out(), tree_.sits_out(), false);
      if (bytes != 0) add_division(own.data.data(), bytes);
    }
    add_local({ANYCCL_BROADCAST, own.data.data(), result != nullptr ? result : own.data.data(), bytes});
  }

  void add_packets(size_t host, size_t bytes, bool sends, bool receives, bool combines) {
    const int peer = hosts_.ranks_on(host)[0];
    Stage& stage = add();
    // Room for any packet, since the peer's call may be another.
    if (receives) stage.messages.push_back({false, peer, &scratch_.theirs, sizeof(Scratch::Packet)});
    if (sends) stage.messages.push_back({true, peer, &scratch_.own, offsetof(Scratch::Packet, data) + bytes});
    if (!receives) return;
    stage.then = [=, &scratch = scratch_, rank = rank_,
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
    const size_t total = call_.part_for(hosts_.rank_count() - 1).end();
    const bool keeps_all = call_.kind == ANYCCL_ALL_REDUCE;
    if (total <= Scratch::kRideAlongBytes) {
      agree(total, keeps_all ? call_.out_at(0) : nullptr);
      if (!keeps_all) add_keeping(scratch_.own.data.data(), {0, total});
      return;
    }
    agree(0);
    // The members share the traffic between hosts, as far as every host has that many.
    const size_t lanes = hosts_.fewest_ranks();
    for (size_t offset = 0; offset < total; offset += Scratch::kChunkBytes) {
      const Part chunk = {offset, std::min(Scratch::kChunkBytes, total - offset)};
      std::byte* const data = keeps_all ? call_.out_at(offset) : scratch_.partial.data();
      const size_t count = chunk.bytes / element_;
      std::vector<Part> slices(neighbours_.size());
      for (size_t lane = 0; lane < lanes; ++lane) {
        const size_t first = count * lane / lanes;
        slices[lane] = {first * element_, (count * (lane + 1) / lanes - first) * element_};
      }
      const Part own = slices[member_];
      if (lanes == neighbours_.size() && count % lanes == 0) {
        add_local(local_reduction(ANYCCL_REDUCE_SCATTER, call_.in_at(offset), data + own.offset, own.bytes));
      } else {
        add_local(local_reduction(ANYCCL_ALL_REDUCE, call_.in_at(offset), data, chunk.bytes));
      }
      if (own.bytes != 0) reduce_across_hosts(data + own.offset, own.bytes);
      add_local_sharing(data, std::move(slices));
      if (!keeps_all) add_keeping(data, chunk);
    }
  }

  // Recursive halving and then doubling, between the members of one index. It follows the same tree as agree(), so a
  // result's bits do not depend on its size.
  void reduce_across_hosts(std::byte* data, size_t bytes) {
    const auto peer_on = [&](size_t host) { return hosts_.ranks_on(host)[member_]; };
    std::byte* const incoming = scratch_.incoming.data();
    if (tree_.sits_out()) {
      add().messages = {{true, peer_on(tree_.partner()), data, bytes}};
      add().messages = {{false, peer_on(tree_.partner()), data, bytes}};
      return;
    }
    if (tree_.is_paired()) {
      stages_.push_back({.messages = {{false, peer_on(tree_.partner()), incoming, bytes}},
                         .then = combining(data, incoming, bytes, true)});
    }
    std::vector<Stage> way_back;
    Part kept = {0, bytes};
    for (size_t distance = 1; distance < tree_.places(); distance *= 2) {
      const int peer = peer_on(tree_.host_at(tree_.place() ^ distance));
      const bool lower = (tree_.place() & distance) == 0;
      Part given = kept;
      // The last pair swaps all that it holds: as many bytes as two halves, and a message fewer.
      if (2 * distance < tree_.places()) {
        const size_t half = kept.bytes / element_ / 2 * element_;
        (lower ? kept : given).bytes = half;
        Part& upper = lower ? given : kept;
        upper = {upper.offset + half, upper.bytes - half};
        way_back.push_back({.messages = {{false, peer, data + given.offset, given.bytes},
                                         {true, peer, data + kept.offset, kept.bytes}}});
      }
      stages_.push_back(
          {.messages = {{false, peer, incoming, kept.bytes}, {true, peer, data + given.offset, given.bytes}},
           .then = combining(data + kept.offset, incoming, kept.bytes, lower)});
    }
    add_division(data + kept.offset, kept.bytes);
    stages_.insert(stages_.end(), way_back.rbegin(), way_back.rend());
    if (tree_.is_paired()) add().messages = {{true, peer_on(tree_.partner()), data, bytes}};
  }

  // Copies this rank's share of a reduced chunk to its output.
  void add_keeping(const std::byte* data, const Part& chunk) {
    if (!holds(traits(call_.kind).out.holders, rank_, call_.root)) return;
    const Part wanted = call_.part_for(rank_);
    const size_t first = std::max(wanted.offset, chunk.offset);
    const size_t end = std::min(wanted.end(), chunk.end());
    if (first >= end) return;
    add().then = [=, to = call_.out_at(first - wanted.offset)] {
      std::memcpy(to, data + (first - chunk.offset), end - first);
    };
  }

  // Down a binomial tree of hosts, and then within each.
  void broadcast() {
    const size_t hosts = hosts_.count();
    const size_t root_host = hosts_.host_of(call_.root);
    const auto speaker = [&](size_t steps) {
      return steps == 0 ? call_.root : hosts_.ranks_on((root_host + steps) % hosts)[0];
    };
    const size_t steps = (host_ + hosts - root_host) % hosts;
    const void* const source = rank_ == call_.root ? call_.in : call_.out;
    if (rank_ == speaker(steps)) {
      if (steps != 0) add().messages = {{false, speaker(steps - std::bit_floor(steps)), call_.out, call_.bytes()}};
      for (size_t distance = steps == 0 ? 1 : 2 * std::bit_floor(steps); steps + distance < hosts; distance *= 2) {
        add().messages = {{true, speaker(steps + distance), source, call_.bytes()}};
      }
    }
    add_local({.kind = ANYCCL_BROADCAST,
               .in = source,
               .out = call_.out,
               .count = call_.bytes(),
               .root = static_cast<int>(hosts_.member_of(speaker(steps)))});
  }

  // Each part crosses to a host once, to one member, which shares it with the others.
  void all_gather() {
    const auto holder = [&](int source, size_t host) {
      return hosts_.host_of(source) == host ? hosts_.member_of(source)
                                            : static_cast<size_t>(source) % hosts_.ranks_on(host).size();
    };
    Stage& crossing = add();
    std::vector<std::vector<Part>> waves;
    std::vector<size_t> held(neighbours_.size());
    for (int source = 0; source < hosts_.rank_count(); ++source) {
      const size_t member = holder(source, host_);
      const Part part = call_.part_from(source);
      if (member == member_ && source != rank_)
        crossing.messages.push_back({false, source, call_.out_at(part.offset), part.bytes});
      if (held[member] == waves.size()) waves.emplace_back(neighbours_.size());
      waves[held[member]++][member] = part;
    }
    for (size_t host = 0; host < hosts_.count(); ++host) {
      if (host != host_)
        crossing.messages.push_back({true, hosts_.ranks_on(host)[holder(rank_, host)], call_.in, call_.bytes()});
    }
    crossing.then = [from = call_.in, to = call_.out_at(call_.part_from(rank_).offset), bytes = call_.bytes()] {
      if (bytes != 0 && from != to) std::memcpy(to, from, bytes);
    };
    for (std::vector<Part>& wave : waves) add_local_sharing(call_.out_at(0), std::move(wave));
  }

  // Gather, scatter and all-to-all: every part has one destination, and goes straight there.
  void pairwise() {
    if (call_.kind == ANYCCL_ALL_TO_ALL_V) compare_counts();
    Stage& stage = add_local({.kind = ANYCCL_ALL_TO_ALL_V, .in = call_.in, .out = call_.out, .dtype = call_.dtype});
    for (int peer = 0; peer < hosts_.rank_count(); ++peer) {
      const Part outgoing = call_.flows(rank_, peer) ? call_.part_for(peer) : Part{};
      const Part incoming = call_.flows(peer, rank_) ? call_.part_from(peer) : Part{};
      if (hosts_.host_of(peer) == host_) {
        stage.local_parts->in.push_back(outgoing);
        stage.local_parts->out.push_back(incoming);
      } else {
        stage.messages.push_back({false, peer, call_.out_at(incoming.offset), incoming.bytes});
        stage.messages.push_back({true, peer, call_.in_at(outgoing.offset), outgoing.bytes});
      }
    }
  }

  void compare_counts() {
    const auto announced = std::make_shared<std::vector<size_t>>();
    for (const Part& part : call_.uneven->out) announced->push_back(part.bytes);
    Stage& stage = add();
    for (size_t peer = 0; peer < announced->size(); ++peer) {
      const int rank = static_cast<int>(peer);
      if (hosts_.host_of(rank) == host_) continue;
      stage.messages.push_back({false, rank, &(*announced)[peer], sizeof(size_t)});
      stage.messages.push_back({true, rank, &call_.uneven->in[peer].bytes, sizeof(size_t)});
    }
    stage.then = [announced, &parts = call_.uneven->out, rank = rank_, signature = signature_] {
      for (size_t peer = 0; peer < parts.size(); ++peer) {
        if ((*announced)[peer] != parts[peer].bytes) {
          throw part_mismatch_fault(signature, static_cast<int>(peer), (*announced)[peer], rank, parts[peer].bytes);
        }
      }
    };
    // So that ranks whose own counts are right do not succeed where others fail.
    agree(0);
  }

  const Hosts& hosts_;
  const Kernels& kernels_;
  Scratch& scratch_;
  const Call& call_;
  const Signature& signature_;
  int rank_;
  size_t host_;
  size_t member_;
  const std::vector<int>& neighbours_;
  Tree tree_;
  size_t element_;
  std::vector<Stage> stages_;
};

}  // namespace

std::vector<Stage> schedule_collective(const Setting& setting, const Call& call, const Signature& signature) {
  return Scheduler(setting, call, signature).make();
}

std::vector<Stage> schedule_transfer(int rank, const Call& call, const Signature& signature) {
  const int peer = call.root;
  if (call.kind == ANYCCL_SEND)
    return {{.messages = {{true, peer, &signature, sizeof signature}, {true, peer, call.in, call.bytes()}}}};
  const auto sent = std::make_shared<Signature>();
  const auto check = [=] {
    if (sent->count != signature.count || sent->dtype != signature.dtype)
      throw pair_mismatch_fault(peer, describe(*sent), rank, describe(signature));
  };
  return {{.messages = {{false, peer, sent.get(), sizeof signature}}, .then = check},
          {.messages = {{false, peer, call.out, call.bytes()}}}};
}

}  // namespace anyccl::runtime::mpi
