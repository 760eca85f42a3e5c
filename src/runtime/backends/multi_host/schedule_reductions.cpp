// The schedules of all-reduce, reduce and reduce-scatter.
//
// A reduction goes first through each host, and then between the hosts. Several members of each host share that
// traffic: those with the same index form a rail, and there are as many rails as the smallest host has members. All
// ways follow the same tree, so the bits of a result depend neither on its size nor on the collective.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "runtime/backends/multi_host/scheduler.hpp"
#include "runtime/reduce/reduce.hpp"

namespace anyccl::runtime::multi_host {
namespace {

// Orders the hosts so that those whose results are still held together after each step of the halving are neighbours.
// The steps go from the lowest bit of a place to the highest, so this is the order of the places with reversed bits.
std::vector<size_t> halving_order(size_t hosts) {
  std::vector<size_t> order(hosts);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](size_t first, size_t second) {
    const size_t place = Tree(hosts, second).place();
    const size_t differing = Tree(hosts, first).place() ^ place;
    return (place & differing & -differing) != 0;
  });
  return order;
}

}  // namespace

// An average of floats is divided within each host, before a 16- or 8-bit sum can overflow. An average of integers is
// divided at the end, since each division would truncate.
bool Scheduler::divides_first() const { return traits(call_.dtype).is_float; }

Call Scheduler::local_reduction(anyccl_collective kind, const void* in, void* out, size_t bytes) const {
  const bool sums = call_.op == ANYCCL_AVG && !divides_first();
  return {.kind = kind,
          .in = in,
          .out = out,
          .count = bytes / element_,
          .dtype = call_.dtype,
          .op = sums ? ANYCCL_SUM : call_.op,
          .divisor = hosts_.rank_count()};
}

std::function<void()> Scheduler::combining(std::byte* own, const std::byte* theirs, size_t bytes,
                                           bool own_first) const {
  return [=, kernels = &kernels_, dtype = call_.dtype, op = call_.op == ANYCCL_AVG ? ANYCCL_SUM : call_.op,
          count = bytes / element_] {
    const std::array<const void*, 2> sources = {own_first ? own : theirs, own_first ? theirs : own};
    fold(*kernels, dtype, op, {sources.data(), 2, count, own});
  };
}

void Scheduler::add_division(std::byte* data, size_t bytes) {
  if (call_.op != ANYCCL_AVG || divides_first()) return;
  add().then = [=, kernels = &kernels_, dtype = call_.dtype, count = bytes / element_, ranks = hosts_.rank_count()] {
    const void* source = data;
    fold(*kernels, dtype, ANYCCL_AVG,
         {.sources = &source, .source_count = 1, .count = count, .out = data, .divisor = ranks});
  };
}

// Copies this rank's share of a reduced chunk to its output.
void Scheduler::add_copy_to_output(const std::byte* data, const Part& chunk) {
  if (!call_.has_output(rank_)) return;
  const Part wanted = call_.part_for(rank_);
  const size_t first = std::max(wanted.offset, chunk.offset);
  const size_t end = std::min(wanted.end(), chunk.end());
  if (first >= end) return;
  add().then = [=, to = call_.out_at(first - wanted.offset)] {
    std::memcpy(to, data + (first - chunk.offset), end - first);
  };
}

// Sends `given` to the rail's member on that host, and combines what it sends with `kept`. Either may be empty.
void Scheduler::add_combining_exchange(size_t host, std::byte* data, Part kept, Part given) {
  std::byte* const incoming = scratch_.incoming.data();
  tasks_.push_back({.messages = {{false, peer_on(host), incoming, kept.bytes},
                                 {true, peer_on(host), data + given.offset, given.bytes}},
                    .then = combining(data + kept.offset, incoming, kept.bytes, host_ < host)});
}

void Scheduler::reduction() {
  const size_t total = larger_buffer(call_, static_cast<size_t>(hosts_.rank_count()));
  const bool keeps_all = !traits(call_.kind).in.per_rank && !traits(call_.kind).rooted;
  if (total <= Scratch::kPiggybackBytes) {
    compare_signatures(total, keeps_all ? call_.out_at(0) : nullptr);
    if (!keeps_all) add_copy_to_output(scratch_.own.data.data(), {0, total});
    return;
  }
  compare_signatures(0);
  traits(call_.kind).in.per_rank ? reduce_scatter(total) : reduce_in_chunks(total);
  for (Task& task : tasks_) task.uses_callers_memory &= keeps_all;
}

// In an all-reduce or a reduce, each rail takes a slice of each chunk.
void Scheduler::reduce_in_chunks(size_t total) {
  std::optional<size_t> root_host;
  if (traits(call_.kind).rooted) root_host = hosts_.host_of(call_.root);
  const size_t rails = hosts_.fewest_ranks();
  for (size_t offset = 0; offset < total; offset += Scratch::kChunkBytes) {
    const Part chunk = {offset, std::min(Scratch::kChunkBytes, total - offset)};
    std::byte* const data = root_host ? scratch_.partial.data() : call_.out_at(offset);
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
    if (own.bytes != 0) reduce_across_hosts(data + own.offset, own.bytes, root_host);
    if (root_host.value_or(host_) == host_) add_local_all_gather(data, std::move(slices));
    if (root_host) add_copy_to_output(data, chunk);
  }
}

// Reduces along one rail by recursive halving, and then spreads the result by recursive doubling. If there is a root,
// each step after the halving sends only towards its host.
void Scheduler::reduce_across_hosts(std::byte* data, size_t bytes, std::optional<size_t> root_host) {
  const auto needs_result = [&](size_t host) { return root_host.value_or(host) == host; };
  if (tree_.is_idle()) {
    add().messages = {{true, peer_on(tree_.partner()), data, bytes}};
    if (needs_result(host_)) add().messages = {{false, peer_on(tree_.partner()), data, bytes}};
    return;
  }
  if (tree_.is_paired()) add_combining_exchange(tree_.partner(), data, {0, bytes}, {});
  // These are the bits in which this host's place differs from the root's.
  const size_t away = root_host ? tree_.place() ^ Tree(hosts_.count(), *root_host).place() : 0;
  std::vector<Task> doubling;
  Part kept = {0, bytes};
  for (size_t distance = 1; distance < tree_.places(); distance *= 2) {
    const size_t host = tree_.host_at(tree_.place() ^ distance);
    const bool receives = (away & distance) == 0;
    const bool sends = !root_host || !receives;
    // In the last step the two hosts exchange all that they hold. That moves as many bytes as halving and doubling once
    // more, and saves a message.
    if (2 * distance == tree_.places()) {
      add_combining_exchange(host, data, receives ? kept : Part{}, sends ? kept : Part{});
      break;
    }
    const size_t half = kept.bytes / element_ / 2 * element_;
    Part given = {kept.offset + half, kept.bytes - half};
    kept.bytes = half;
    if (host < host_) std::swap(kept, given);
    add_combining_exchange(host, data, kept, given);
    if (away < 2 * distance) {
      doubling.push_back({.messages = {{false, peer_on(host), data + given.offset, receives ? given.bytes : 0},
                                       {true, peer_on(host), data + kept.offset, sends ? kept.bytes : 0}}});
    }
  }
  add_division(data + kept.offset, kept.bytes);
  tasks_.insert(tasks_.end(), doubling.rbegin(), doubling.rend());
  if (tree_.is_paired() && needs_result(tree_.partner()))
    add().messages = {{true, peer_on(tree_.partner()), data, bytes}};
}

// Each round takes the same share of every rank's block, so that all hosts send and receive at once. It packs these
// pieces by rail and then by host, and reduces within the host, which leaves each rail with the pieces that it carries.
// Recursive halving brings each piece to its host, where the rail's member hands it to its rank.
void Scheduler::reduce_scatter(size_t total) {
  const size_t rails = hosts_.fewest_ranks();
  std::vector<int> order;
  for (const size_t host : halving_order(hosts_.count()))
    order.insert(order.end(), hosts_.ranks_on(host).begin(), hosts_.ranks_on(host).end());
  std::ranges::stable_sort(order, {}, [&](int rank) { return hosts_.member_of(rank) % rails; });

  // Rounding can add an element to each piece.
  const size_t rounds = total / (Scratch::kChunkBytes - order.size() * element_) + 1;
  const auto start = [&](int rank, size_t round) {
    return call_.part_for(rank).bytes / element_ * round / rounds * element_;
  };
  for (size_t round = 0; round < rounds; ++round) {
    std::vector<Part> pieces;
    pieces.reserve(order.size());
    for (const int rank : order)
      pieces.push_back({call_.part_for(rank).offset + start(rank, round), start(rank, round + 1) - start(rank, round)});
    reduce_scatter_pieces(order, pieces, start(rank_, round));
  }
}

// pieces[i] is the part of the input that is meant for rank order[i].
void Scheduler::reduce_scatter_pieces(const std::vector<int>& order, const std::vector<Part>& pieces,
                                      size_t out_offset) {
  std::byte* const packed = scratch_.incoming.data();
  std::byte* const data = scratch_.partial.data();
  add().then = [=, in = call_.in_at(0)] {
    std::byte* to = packed;
    for (const Part& piece : pieces) to = std::copy_n(in + piece.offset, piece.bytes, to);
  };

  std::vector<Part> by_rail(local_ranks_.size());
  std::vector<size_t> bytes_for_host(hosts_.count());
  UnevenParts handed{std::vector<Part>(local_ranks_.size()), std::vector<Part>(local_ranks_.size())};
  for (size_t i = 0; i < order.size(); ++i) {
    const size_t host = hosts_.host_of(order[i]);
    const size_t member = hosts_.member_of(order[i]);
    const size_t rail = member % hosts_.fewest_ranks();
    by_rail[rail].bytes += pieces[i].bytes;
    if (order[i] == rank_) handed.out[rail] = {out_offset, pieces[i].bytes};
    if (rail != member_) continue;
    if (host == host_) handed.in[member] = {bytes_for_host[host], pieces[i].bytes};
    bytes_for_host[host] += pieces[i].bytes;
  }
  for (size_t member = 1; member < by_rail.size(); ++member) by_rail[member].offset = by_rail[member - 1].end();

  const size_t carried = by_rail[member_].bytes;
  add_local(local_reduction(ANYCCL_REDUCE_SCATTER_V, packed, data, carried)).local_parts->in = std::move(by_rail);
  const Part own = carried != 0 ? scatter_across_hosts(data, bytes_for_host) : Part{};
  *add_local({.kind = ANYCCL_ALL_TO_ALL_V, .in = data + own.offset, .out = call_.out, .dtype = call_.dtype})
       .local_parts = std::move(handed);
}

// `data` has a part for each host, in the halving order. Returns this host's part, which will hold its result.
Part Scheduler::scatter_across_hosts(std::byte* data, std::span<const size_t> bytes_for_host) {
  const std::vector<size_t> order = halving_order(hosts_.count());
  // Returns the joined parts of the hosts that `wanted` accepts, which must be neighbours.
  const auto parts_of = [&](const auto& wanted) {
    Part joined;
    size_t end = 0;
    for (const size_t host : order) {
      end += bytes_for_host[host];
      if (!wanted(host)) continue;
      joined.bytes += bytes_for_host[host];
      joined.offset = end - joined.bytes;
    }
    return joined;
  };
  const Part all = parts_of([](size_t) { return true; });
  const Part own = parts_of([&](size_t host) { return host == host_; });
  if (tree_.is_idle()) {
    add().messages = {{true, peer_on(tree_.partner()), data, all.bytes}};
    add().messages = {{false, peer_on(tree_.partner()), data + own.offset, own.bytes}};
  } else {
    if (tree_.is_paired()) add_combining_exchange(tree_.partner(), data, all, {});
    for (size_t distance = 1; distance < tree_.places(); distance *= 2) {
      const auto held_at = [&](size_t place) {
        return parts_of(
            [&](size_t host) { return (Tree(hosts_.count(), host).place() ^ place) % (2 * distance) == 0; });
      };
      const size_t other = tree_.place() ^ distance;
      add_combining_exchange(tree_.host_at(other), data, held_at(tree_.place()), held_at(other));
    }
    if (tree_.is_paired()) {
      const Part theirs = parts_of([&](size_t host) { return host == tree_.partner(); });
      add().messages = {{true, peer_on(tree_.partner()), data + theirs.offset, theirs.bytes}};
    }
  }
  add_division(data + own.offset, own.bytes);
  return own;
}

}  // namespace anyccl::runtime::multi_host
