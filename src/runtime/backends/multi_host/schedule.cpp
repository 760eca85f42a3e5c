#include "runtime/backends/multi_host/schedule.hpp"

#include <cstring>

#include "runtime/backends/multi_host/scheduler.hpp"
#include "runtime/node/faults.hpp"

namespace anyccl::runtime::multi_host {

std::vector<Task> Scheduler::make() && {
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

Task& Scheduler::add_local(Call local) {
  Task& task = add();
  if (traits(local.kind).uneven) local.uneven = (task.local_parts = std::make_shared<UnevenParts>()).get();
  task.local = local;
  return task;
}

// Member i holds parts[i] of `buffer`, and gets the others.
void Scheduler::add_local_all_gather(std::byte* buffer, std::vector<Part> parts) {
  const Part own = parts[member_];
  add_local({ANYCCL_ALL_GATHER_V, buffer + own.offset, buffer, own.bytes}).local_parts->out = std::move(parts);
}

// Every collective begins with this, which compares the signatures of all ranks. It also reduces the first `bytes` of
// the input, and leaves the outcome in `result`, or in scratch.own if that is null.
void Scheduler::compare_signatures(size_t bytes, std::byte* result) {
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

void Scheduler::add_signature_exchange(size_t host, size_t bytes, bool sends, bool receives, bool combines) {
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

// The data goes down a binomial tree of hosts, and is then broadcast within each host.
void Scheduler::broadcast() {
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
void Scheduler::all_gather() {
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
void Scheduler::pairwise() {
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

void Scheduler::compare_counts() {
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

}  // namespace anyccl::runtime::multi_host
