#include "runtime/backends/shm/transfer.hpp"

#include "base/align.hpp"
#include "runtime/node/faults.hpp"

namespace anyccl::runtime::shm {
namespace {

size_t fifo_bytes(size_t members) { return base::round_down(std::min(kFifoBudget / members, kSlotBytes), 4096); }

}  // namespace

size_t Transfer::payload_bytes(size_t members) { return members * members * fifo_bytes(members); }

Transfer::Transfer(RankState& state, size_t sender, size_t receiver, size_t largest_chunk)
    : Operation(state.node),
      state_(state),
      peer_(sender == state.me ? receiver : sender),
      fifo_(*reinterpret_cast<Fifo*>(node().payload() + Rounds::payload_bytes(state.ranks) +
                                     (sender * state.ranks + receiver) * fifo_bytes(state.ranks))),
      chunk_bytes_(
          base::round_down(std::min((fifo_bytes(state.ranks) - sizeof(Fifo)) / kCells, largest_chunk), kCacheLine)) {
  chunk_bytes_ = std::max(chunk_bytes_, kCacheLine);
}

void Transfer::start(const Call& call) {
  call_ = call;
  moved_ = 0;
  fresh_ = true;
  node().publish_cpu();
}

std::byte* Transfer::next_data() const {
  if (call_.bytes() <= sizeof(Cell::data)) return next_cell().data.data();
  return reinterpret_cast<std::byte*>(&fifo_ + 1) + sequence_ % kCells * chunk_bytes_;
}

Progress Send::advance() {
  if (offered_) {
    freed_ = fifo_.freed.load(std::memory_order_acquire);
    if (freed_ != sequence_) return Progress::none;
    offered_ = false;
    if (fifo_.offer_refused.load(std::memory_order_relaxed) == 0) return Progress::done;
    kernel_copies_ = false;
    return Progress::some;
  }
  if (sequence_ - freed_ == kCells) freed_ = fifo_.freed.load(std::memory_order_acquire);
  if (sequence_ - freed_ == kCells) return Progress::none;
  if (std::exchange(fresh_, false) && try_offer()) return Progress::some;

  const size_t bytes = next_bytes();
  state_.copy(next_data(), call_.in_at(moved_), bytes, call_.bytes() >= state_.tuning.one_way_streaming_from);
  moved_ += bytes;
  post(false);
  return moved_ == call_.bytes() ? Progress::done : Progress::some;
}

bool Send::try_offer() {
  // A message that fits one cell is always buffered, so that a small send never waits for its receive.
  if (call_.bytes() < state_.tuning.zero_copy_from || call_.bytes() <= chunk_bytes_) return false;
  const BufferLocation location = state_.memory.locate(call_.in, call_.bytes());
  offered_ = state_.memory.loadable_by(peer_, location) ||
             (kernel_copies_ && copies_through_kernel(state_.tuning, call_, call_.bytes()));
  if (offered_) {
    std::memcpy(next_cell().data.data(), &location, sizeof location);
    post(true);
  }
  return offered_;
}

void Send::post(bool offers) {
  Cell& cell = next_cell();
  cell.dtype = static_cast<uint8_t>(call_.dtype);
  cell.offers = offers;
  cell.count = call_.count;
  cell.sequence.store(++sequence_, std::memory_order_release);
  ring_peer();
}

Progress Receive::advance() {
  const Cell& cell = next_cell();
  if (cell.sequence.load(std::memory_order_acquire) != sequence_ + 1) return Progress::none;
  if (std::exchange(fresh_, false)) check_matches(cell);
  if (cell.offers) return read_offer(cell);

  const size_t bytes = next_bytes();
  state_.copy(call_.out_at(moved_), next_data(), bytes, streaming());
  moved_ += bytes;
  free_cell();
  return moved_ == call_.bytes() ? Progress::done : Progress::some;
}

void Receive::check_matches(const Cell& cell) const {
  if (cell.count == call_.count && cell.dtype == call_.dtype) return;
  const int sender = node().rank_of(peer_);
  const int receiver = node().rank_of(state_.me);
  const Signature sent{.count = cell.count, .collective = ANYCCL_SEND, .dtype = cell.dtype, .peer = receiver};
  Signature expected = signature_of(call_);
  expected.peer = sender;
  node().raise_and_throw(pair_mismatch_fault(sender, describe(sent), receiver, describe(expected)));
}

Progress Receive::read_offer(const Cell& cell) {
  BufferLocation location;
  std::memcpy(&location, cell.data.data(), sizeof location);
  const PeerMemory::View view = state_.memory.view(peer_, location);
  const size_t bytes = std::min(state_.tuning.zero_copy_piece, call_.bytes() - moved_);
  const bool copied = copy_from(view, bytes);
  state_.memory.confirm_reads();

  moved_ = copied ? moved_ + bytes : 0;
  if (copied && moved_ < call_.bytes()) return Progress::some;
  fifo_.offer_refused.store(copied ? 0 : 1, std::memory_order_relaxed);
  free_cell();
  return copied ? Progress::done : Progress::some;
}

// Returns false if the kernel has refused. A thread is used only for a whole piece, since less might not repay waking
// it.
bool Receive::copy_from(const PeerMemory::View& view, size_t bytes) {
  const size_t pieces = call_.bytes() >= state_.tuning.threads_from ? bytes / state_.tuning.piece : 1;
  const PeerMemory::ReadGuard guard(state_.memory);
  std::atomic<bool> refused = false;
  state_.spread_over(pieces > 1 ? std::min(pieces, state_.threads.available()) : 1, bytes, [&](Part share) {
    const size_t from = moved_ + share.offset;
    if (view.loadable != nullptr)
      return state_.copy(call_.out_at(from), view.loadable + from, share.bytes, streaming());
    if (!state_.memory.copy_and_identify(peer_, view, from, call_.out_at(from), share.bytes)) refused = true;
  });
  return !refused;
}

void Receive::free_cell() {
  fifo_.freed.store(++sequence_, std::memory_order_release);
  ring_peer();
}

}  // namespace anyccl::runtime::shm
