#include "runtime/backends/shm/collective.hpp"

#include "runtime/node/faults.hpp"

namespace anyccl::runtime::shm {
namespace {

// In all_to_all_v only the two ends of a part know its size. So in the first round each rank publishes this header,
// followed by the list of its parts.
struct PartsHeader {
  BufferLocation input;
  uint64_t longest;
};

size_t longest_of(const std::vector<Part>& parts) { return std::ranges::max(parts, {}, &Part::bytes).bytes; }

template <class Value>
Value read_at(const std::byte* address) {
  Value value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

Part published_part(const RankState& state, size_t owner) {
  return read_at<Part>(state.rounds.recv_buffer(owner, kSlotBytes) + sizeof(PartsHeader) + state.me * sizeof(Part));
}

}  // namespace

void Collective::start(const Call& call, const Signature& signature) {
  call_ = call;
  state_.rounds.begin_call(signature);
  longest_ = call.uneven != nullptr ? longest_of(call.uneven_parts()) : call.bytes();
  first_round_ = true;
  const uint32_t threads = choose_threads();
  const bool has_table = call.uneven != nullptr && call.kind == ANYCCL_ALL_TO_ALL_V;
  state_.rounds.post(threads | (has_table ? publish_parts() : offer_or_stage()));
  state_.rounds.publish_signature(signature);
  node().publish_cpu();
}

uint32_t Collective::choose_threads() {
  const bool large = larger_buffer(call_, state_.ranks) >= state_.tuning.threads_from;
  state_.call_threads = large ? state_.threads.available() : 1;
  if (!large) return 0;
  return ((2 * std::bit_floor(static_cast<uint32_t>(state_.call_threads)) - 1) & kThreadsMask) << kThreadsShift;
}

uint32_t Collective::offer_or_stage() {
  uint32_t flags = 0;
  if (longest_ >= state_.tuning.zero_copy_from && state_.ranks > 1) {
    BufferLocation location;
    flags = make_offer(location);
    if ((flags & kOffers) != 0) std::memcpy(state_.rounds.send_buffer(sizeof location), &location, sizeof location);
  }
  if ((flags & kOffers) == 0) {
    begin_staged();
    step();
  }
  return flags;
}

uint32_t Collective::make_offer(BufferLocation& location) const {
  const int my_rank = static_cast<int>(state_.me);
  if (!call_.has_input(my_rank)) return 0;
  size_t bytes = 0;
  for (size_t peer = 0; peer < state_.ranks; ++peer)
    bytes = std::max(bytes, call_.part_for(static_cast<int>(peer)).end());
  if (bytes == 0) return 0;
  location = state_.memory.locate(call_.in, bytes);
  if (state_.memory.loadable_by_all(location)) return call_.in == call_.out ? kOffers | kInPlace : kOffers;
  if (kernel_copies_ && copies_through_kernel(state_.tuning, call_, longest_)) {
    return kOffers;
  }
  return kDeclines;
}

uint32_t Collective::publish_parts() {
  const std::vector<Part>& parts = call_.uneven->in;
  longest_ = longest_of(parts);
  PartsHeader header{{}, longest_};
  uint32_t flags = longest_ == 0 ? 0U : kDeclines;
  if (longest_ >= state_.tuning.zero_copy_from) flags = make_offer(header.input);
  std::byte* const send_buffer = state_.rounds.send_buffer(kSlotBytes);
  std::memcpy(send_buffer, &header, sizeof header);
  std::memcpy(send_buffer + sizeof header, parts.data(), parts.size() * sizeof(Part));
  return flags;
}

void Collective::read_parts() {
  for (size_t peer = 0; peer < state_.ranks; ++peer) {
    if (peer == state_.me) continue;
    longest_ = std::max(longest_, read_at<PartsHeader>(state_.rounds.recv_buffer(peer, kSlotBytes)).longest);
    const size_t sent = published_part(state_, peer).bytes;
    const size_t expected = call_.part_from(static_cast<int>(peer)).bytes;
    if (sent == expected) continue;
    node().raise_and_throw(part_mismatch_fault(call_.dtype, node().rank_of(peer), sent, node().info().rank, expected));
  }
}

void Collective::choose_algorithm() {
  const uint32_t flags = state_.rounds.flags();
  if (const uint32_t threads = (flags >> kThreadsShift) & kThreadsMask) state_.agreed_threads = std::bit_floor(threads);
  if (call_.kind == ANYCCL_ALL_TO_ALL_V) read_parts();
  if ((flags & (kOffers | kDeclines)) == kOffers) {
    begin_zero_copy();
  } else if ((flags & kOffers) != 0 || call_.kind == ANYCCL_ALL_TO_ALL_V) {
    begin_staged();
  }
}

void Collective::begin_staged() {
  if (slices(state_.tuning, call_, state_.ranks)) {
    algorithm_.emplace<SlicedReduce>(state_, call_, false);
  } else {
    algorithm_.emplace<StagedExchange>(state_, call_, longest_);
  }
}

void Collective::begin_zero_copy() {
  // Reducing a whole buffer in place would overwrite what peers are still reading.
  const bool in_place = (state_.rounds.flags() & kInPlace) != 0;
  const bool sliced =
      call_.kind == ANYCCL_ALL_REDUCE ? in_place || state_.ranks > 2 : slices(state_.tuning, call_, state_.ranks);
  const int my_rank = static_cast<int>(state_.me);
  has_views_ = true;
  node().peers().for_each([&](size_t peer) {
    const int rank = static_cast<int>(peer);
    if (!sliced && (!call_.flows(rank, my_rank) || call_.part_from(rank).bytes == 0)) return;
    const bool in_table = call_.kind == ANYCCL_ALL_TO_ALL_V;
    auto location =
        read_at<BufferLocation>(state_.rounds.recv_buffer(peer, in_table ? kSlotBytes : sizeof(BufferLocation)));
    const size_t offset = (in_table ? published_part(state_, peer) : call_.part_for(my_rank)).offset;
    location.address += offset;
    location.offset += offset;
    state_.views[peer] = state_.memory.view(peer, location);
  });
  if (sliced) {
    algorithm_.emplace<SlicedReduce>(state_, call_, true);
  } else {
    algorithm_.emplace<ZeroCopyExchange>(state_, call_, longest_);
  }
}

StepResult Collective::step() {
  if (auto* staged = std::get_if<StagedExchange>(&algorithm_)) return staged->step();
  if (auto* sliced = std::get_if<SlicedReduce>(&algorithm_)) return sliced->step();
  return std::get<ZeroCopyExchange>(algorithm_).step();
}

// A view would keep a peer's buffer mapped after the peer has freed it.
void Collective::drop_views() {
  if (!std::exchange(has_views_, false)) return;
  for (PeerMemory::View& view : state_.views) view.keep_mapped.reset();
}

Progress Collective::advance() {
  Rounds& rounds = state_.rounds;
  const bool arrivals = rounds.poll();
  if (!rounds.complete()) return arrivals ? Progress::some : Progress::none;

  if (std::exchange(first_round_, false)) {
    choose_algorithm();
  } else if ((rounds.flags() & kRefused) != 0) {
    // The call starts again. Its inputs are intact, since reductions never ask the kernel to copy.
    kernel_copies_ = false;
    begin_staged();
  }
  const StepResult next = step();
  if (next == StepResult::finished) {
    drop_views();
    return Progress::done;
  }
  rounds.post(next == StepResult::refused ? kRefused : 0U);
  return Progress::some;
}

}  // namespace anyccl::runtime::shm
