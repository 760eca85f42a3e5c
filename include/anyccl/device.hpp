// Symmetric memory inside kernels, for nvcc, clang CUDA, HIP and plain C++17. docs/kernels.md is the guide.
//
// A "symmetric" address lies in this rank's own heap. Together with a rank, it names the same offset in that rank's
// heap.
//
// A function marked [block] must be called by all threads of a block, with the same arguments, and takes effect once
// for the block. Any single thread may call the other functions.
//
// No wait is endless. A function that waits returns false if it reaches the communicator's deadline or if the
// communicator fails. The kernel should then return, and anyccl_wait tells the host why. A wrong rank, index or address
// is not accessed, and ends the communicator in the same way. device/wait.hpp explains the mechanism.
#ifndef ANYCCL_DEVICE_HPP_
#define ANYCCL_DEVICE_HPP_

#include "anyccl/device/copy.hpp"
#include "anyccl/device/formats.hpp"
#include "anyccl/device/multimem.hpp"
#include "anyccl/device/network.hpp"
#include "anyccl/device/wait.hpp"

namespace anyccl::device {

// A set of ranks. `world` is all of them. `lsa` (load/store accessible) is the run of consecutive ranks, this one among
// them, whose heaps this rank reaches with plain loads and stores.
enum class Team : int32_t { world = 0, lsa = 1 };
enum class SignalOp : int32_t { set = 0, add = 1 };
// What a barrier promises to peers. After `release`, they see all that the block wrote before the barrier. `relaxed` is
// much cheaper, and promises less: peers see only what earlier kernels wrote, and they may overwrite only memory whose
// loaded values the block has already used.
enum class Order : int32_t { release = 0, relaxed = 1 };

// Bits for the optional features that a kernel was built with: NVSHMEM's device functions, and multimem instructions.
inline constexpr unsigned kNetwork = 1;
inline constexpr unsigned kMultimem = 2;

// Keeps a parameter from taking part in template argument deduction, as C++20's std::type_identity does.
template <class T>
struct Same {
  using Type = T;
};

inline namespace ANYCCL_PLATFORM {

// A kernel's handle on a symmetric heap. Use it through the alias Heap, below. It owns nothing and is cheap to copy.
template <bool NetworkLinked>
class BasicHeap {
 public:
  static constexpr unsigned kAllFeatures = (NetworkLinked ? kNetwork : 0) | (ANYCCL_HAS_MULTIMEM ? kMultimem : 0);

  // `context` comes from anyccl_heap_context, for the stream that the kernel runs on. Leaving a bit out of a constant
  // `features` lets the compiler drop that feature's code.
  ANYCCL_DEVICE explicit BasicHeap(const void* context, unsigned features = kAllFeatures)
      : context_(static_cast<const Context*>(context)), features_(features & kAllFeatures) {}

  // ---- Ranks ----

  // This rank's number within a team, and the number of ranks in the team.
  ANYCCL_DEVICE int rank(Team team = Team::world) const { return context_->rank - first_rank(team); }
  ANYCCL_DEVICE int size(Team team = Team::world) const {
    return team == Team::world ? context_->size : context_->lsa_size;
  }
  // Converts a rank of `team` to a rank of the world, which is what all other functions take.
  ANYCCL_DEVICE int world_rank(Team team, int member) const { return first_rank(team) + member; }
  // Whether loads and stores reach the heap of `peer`.
  ANYCCL_DEVICE bool reachable(int peer) const { return is_rank(peer) && context_->peers[peer] != nullptr; }

  // ---- Pointers ----

  // Returns the address of the same place in the heap of `peer`, or null if loads and stores do not reach it.
  template <class T>
  ANYCCL_DEVICE T* peer_pointer(T* symmetric, int peer) const {
    return check_rank(peer) && check_range(symmetric, 0) ? rebase(symmetric, context_->peers[peer]) : nullptr;
  }
  // Returns the address of the first signal of `peer`, or null if loads and stores do not reach it.
  ANYCCL_DEVICE uint64_t* signal_pointer(int peer) const { return peer_pointer<uint64_t>(context_->signals, peer); }
  // Returns the address for multimem instructions on that place, or null if the heap has no multicast.
  template <class T>
  ANYCCL_DEVICE T* multicast_pointer(T* symmetric) const {
    return check_range(symmetric, 0) ? rebase(symmetric, context_->multicast) : nullptr;
  }

  // ---- Multicast over the lsa team ----
  // Without hardware for multicast, these functions visit each rank in turn. `bytes` is 4 or 16, and the address must
  // be aligned to it.

  // Returns the element-wise sum of that place over the team. The type is float32, bfloat16 or float16.
  ANYCCL_DEVICE Pack multicast_load_sum(const void* symmetric, anyccl_dtype dtype, unsigned bytes = kPackBytes) const {
    if (!check_range(symmetric, bytes)) return {};
    if (multicasts()) return multimem_load_sum(rebase(symmetric, context_->multicast), bytes, dtype);
    return with_common_format(dtype, [&](auto format) ANYCCL_INLINED {
      return reduce_over<decltype(format)>(Team::lsa, static_cast<const char*>(symmetric), bytes, ANYCCL_SUM);
    });
  }
  // Writes `value` to that place on every rank of the team.
  ANYCCL_DEVICE void multicast_store(void* symmetric, Pack value, unsigned bytes = kPackBytes) const {
    if (!check_range(symmetric, bytes)) return;
    if (multicasts()) return multimem_store(rebase(symmetric, context_->multicast), bytes, value);
    store_to_all(Team::lsa, static_cast<char*>(symmetric), bytes, value);
  }

  // ---- Data ----
  // If only the network reaches `peer`, the local buffer must lie in the heap too.

  // [block] Copies local memory to the heap of `peer`. `from` may be reused on return. The data is known to have
  // arrived only after a signal to that rank, a barrier or quiet().
  ANYCCL_DEVICE void put(void* symmetric_to, const void* from, size_t bytes, int peer) const {
    try_put(symmetric_to, from, bytes, peer);
  }
  // [block] Copies from the heap of `peer` to local memory. All threads of the block see the data on return.
  ANYCCL_DEVICE void get(void* to, const void* symmetric_from, size_t bytes, int peer) const {
    sync_block();
    const Route route = route_of_copy(peer, symmetric_from, to, bytes);
    if (route == Route::memory) copy_in_block(to, rebase(symmetric_from, context_->peers[peer]), bytes);
    if (route == Route::network) Net::get(to, symmetric_from, bytes, peer);
    sync_block();
  }
  // [block] Does put() and then signal(), so that a peer that sees the signal also sees the data.
  ANYCCL_DEVICE void put_signal(void* symmetric_to, const void* from, size_t bytes, int peer, uint32_t index,
                                uint64_t value, SignalOp op = SignalOp::set) const {
    if (try_put(symmetric_to, from, bytes, peer) && thread_index() == 0) thread_signal(peer, index, value, op);
  }

  // ---- Atomics ----
  // Each changes a 32- or 64-bit integer in the heap of `peer`, and returns its old value. They are relaxed and have
  // system scope.
  //
  // A network card's atomics and a GPU's are not atomic with each other. So if the heap needs the network for any rank,
  // all of these go through it, even for a neighbour or for this rank itself. The same holds for SignalOp::add.

  template <class T>
  ANYCCL_DEVICE T atomic_add(T* symmetric, typename Same<T>::Type value, int peer) const {
    const Route route = route_of_atomic(peer, symmetric, sizeof(T));
    if (route == Route::network) return static_cast<T>(Net::fetch_add(words(symmetric), word(value), peer));
    return route == Route::memory ? static_cast<T>(fetch_add(words_of(peer, symmetric), word(value))) : T{};
  }
  template <class T>
  ANYCCL_DEVICE T atomic_exchange(T* symmetric, typename Same<T>::Type value, int peer) const {
    const Route route = route_of_atomic(peer, symmetric, sizeof(T));
    if (route == Route::network) return static_cast<T>(Net::exchange(words(symmetric), word(value), peer));
    return route == Route::memory ? static_cast<T>(exchange(words_of(peer, symmetric), word(value))) : T{};
  }
  template <class T>
  ANYCCL_DEVICE T atomic_compare_exchange(T* symmetric, typename Same<T>::Type expected, typename Same<T>::Type value,
                                          int peer) const {
    const Route route = route_of_atomic(peer, symmetric, sizeof(T));
    if (route == Route::network)
      return static_cast<T>(Net::compare_exchange(words(symmetric), word(expected), word(value), peer));
    if (route == Route::none) return T{};
    return static_cast<T>(compare_exchange(words_of(peer, symmetric), word(expected), word(value)));
  }

  // ---- Signals ----
  // A signal is a 64-bit word in its receiver's heap, which starts at 0. The sender writes it remotely, so that the
  // receiver polls only its own memory.
  //
  // Invariant: a block whose wait() has seen a signal also sees all that the sending block wrote to this rank before it
  // signalled. It learns nothing about the sender's other blocks. With two ranks:
  //
  //   rank 0: put_signal(buffer, data, bytes, 1, 0, 1)     rank 1: wait(0, Compare::ge, 1)
  //     1. all threads store to rank 1's buffer              thread 0 polls signal 0, and reads 0
  //     2. block barrier
  //     3. thread 0 stores 1 to signal 0, with release       4. thread 0 reads 1, with acquire
  //                                                          5. block barrier
  //                                                          6. all threads read the buffer
  //
  // Without the release and the acquire, the signal could overtake the data, or step 6 could read a stale copy. Those
  // two order only one thread's view, so the block barriers extend them to the other threads. Over the network,
  // NVSHMEM's fence takes the place of the release. Nothing tells rank 0 when rank 1 has finished reading, so it needs
  // a signal in return, or a barrier, before it writes the buffer again.

  // [block] Sets signal `index` of `peer` to `value`, or adds `value` to it.
  ANYCCL_DEVICE void signal(int peer, uint32_t index, uint64_t value, SignalOp op = SignalOp::set) const {
    sync_block();
    if (thread_index() == 0) thread_signal(peer, index, value, op);
  }
  // [block] Waits until this rank's signal `index` compares to `value` as given. `from` is the rank that a timeout
  // should blame, or kAnyRank.
  ANYCCL_DEVICE bool wait(uint32_t index, Compare compare, uint64_t value, int from = kAnyRank) const {
    return all_succeeded(thread_index() != 0 || thread_wait(index, compare, value, from));
  }
  // [block] Sets a signal of this rank to 0. No peer may be about to change it.
  ANYCCL_DEVICE void reset_signal(uint32_t index) const {
    signal(context_->rank, index, 0);
    sync_block();
  }

  // The forms of signal() and wait() for a single thread. They order only that thread's own accesses.
  ANYCCL_DEVICE void thread_signal(int peer, uint32_t index, uint64_t value, SignalOp op = SignalOp::set) const {
    if (!check_signal(index)) return;
    uint64_t* const own = context_->signals + index;
    const Route route = route_to(peer, own, 0);
    if (route == Route::network) Net::signal(own, value, op == SignalOp::add, peer);
    if (route != Route::memory) return;
    order_aliases();
    if (op == SignalOp::add && needs_network()) {
      Net::add_and_wait(own, value, peer);
    } else if (op == SignalOp::add) {
      add_release(rebase(own, context_->peers[peer]), value);
    } else {
      store_release(rebase(own, context_->peers[peer]), value);
    }
  }
  ANYCCL_DEVICE bool thread_wait(uint32_t index, Compare compare, uint64_t value, int from = kAnyRank) const {
    if (!check_signal(index) || (from != kAnyRank && !check_rank(from))) return false;
    const Deadline deadline(context_->watch, Problem::signal_timeout, index);
    const bool arrived = await(context_->signals + index, compare, value, from, deadline);
    after_wait(context_->signals + index);
    return arrived;
  }

  // ---- Ordering ----

  // Orders this thread's earlier accesses before its later ones, as seen by all threads within the scope.
  ANYCCL_DEVICE void fence(Scope scope = Scope::system) const {
    order_aliases();
    device::fence(scope);
  }
  // [block] Waits until all of the block's stores and puts have arrived.
  ANYCCL_DEVICE void quiet() const {
    sync_block();
    if (thread_index() == 0) {
      fence();
      if (has_network()) Net::quiet();
    }
    sync_block();
  }

  // ---- Barriers ----
  // A barrier joins one block of each rank. Only one block of a rank may use an index at a time, and the default index
  // is the block's number.
  //
  // For each index and peer, a rank keeps two counters in its heap. sent[peer] counts the arrivals that this rank has
  // announced to the peer. arrivals[peer] is written by the peer, and counts those that the peer has announced here. To
  // arrive, a rank raises sent[peer] and stores the new count in the peer's `arrivals`. It then waits until
  // arrivals[peer] >= sent[peer]. Counting for each peer lets different teams use one index.
  //
  // Invariant: each counter has one writer and only grows, and a rank is never more than one arrival ahead of a peer.
  // So the barrier needs no atomics and no reset, and a graph can replay it. With two ranks that have passed it 4
  // times:
  //
  //   rank 0 stores 5 to rank 1's arrivals[0], and waits for arrivals[1] >= 5
  //   rank 1 stores 5 to rank 0's arrivals[1], finds arrivals[0] >= 5, and passes
  //   rank 1 arrives again, stores 6, and waits for arrivals[0] >= 6
  //   rank 0 only now reads arrivals[1], finds 6, and passes; a test for equality would have hung
  //
  // With Order::release, data is ordered as it is for signals, and for the same reasons. Over the network an arrival
  // first waits for all outstanding puts, since a peer may go on to read what this block put on a third rank.

  // [block] The first half of barrier(): announces this block's arrival, and does not wait. Call await_arrivals()
  // before arriving at the same index again.
  ANYCCL_DEVICE void arrive(uint32_t index = block_index(), Team team = Team::world,
                            Order order = Order::release) const {
    sync_block();
    if (!check_barrier(index)) return;
    const size_t row = size_t{index} * static_cast<size_t>(context_->size);
    uint64_t* const own = context_->arrivals + row + context_->rank;
    for (int member = static_cast<int>(thread_index()); member < size(team);
         member += static_cast<int>(thread_count())) {
      const int peer = world_rank(team, member);
      const uint64_t count = ++context_->sent[row + static_cast<size_t>(peer)];
      if (peer == context_->rank) continue;
      const Route route = route_to(peer, own, 0);
      if (has_network() && order == Order::release) Net::quiet();
      if (route == Route::network) Net::signal(own, count, false, peer);
      if (route != Route::memory) continue;
      if (order == Order::relaxed) {
        announce(rebase(own, context_->peers[peer]), count);
      } else {
        order_aliases();
        store_release(rebase(own, context_->peers[peer]), count);
      }
    }
  }
  // [block] The second half of barrier(): waits until every other rank of the team has arrived.
  ANYCCL_DEVICE bool await_arrivals(uint32_t index = block_index(), Team team = Team::world) const {
    bool arrived = check_barrier(index);
    const size_t row = size_t{index} * static_cast<size_t>(context_->size);
    for (int member = static_cast<int>(thread_index()); arrived && member < size(team);
         member += static_cast<int>(thread_count())) {
      const int peer = world_rank(team, member);
      if (peer == context_->rank) continue;
      const size_t slot = row + static_cast<size_t>(peer);
      const Deadline deadline(context_->watch, Problem::barrier_timeout, index);
      arrived = route_to(peer, context_->base, 0) != Route::none &&
                await(context_->arrivals + slot, Compare::ge, context_->sent[slot], peer, deadline);
      after_wait(context_->arrivals + slot);
    }
    return all_succeeded(arrived);
  }
  // [block] Waits until one block of every rank of the team has reached the barrier `index`.
  ANYCCL_DEVICE bool barrier(uint32_t index = block_index(), Team team = Team::world,
                             Order order = Order::release) const {
    arrive(index, team, order);
    return await_arrivals(index, team);
  }
  // Returns how often this rank has passed the barrier, over all launches. A graph's arguments never change, so its
  // kernels can use this number as an epoch for signals, or to choose between two buffers.
  ANYCCL_DEVICE uint64_t barriers_passed(uint32_t index = block_index()) const {
    if (!check_barrier(index)) return 0;
    return context_->sent[size_t{index} * static_cast<size_t>(context_->size) + static_cast<size_t>(context_->rank)];
  }

  // ---- Collectives ----

  // [block] Reduces `count` elements together with one block of each other rank of the team, and gives all of them the
  // result. It passes the barrier `index` twice. The input and the output may be the same buffer.
  ANYCCL_DEVICE bool all_reduce(const void* symmetric_in, void* symmetric_out, size_t count, anyccl_dtype dtype,
                                anyccl_op op = ANYCCL_SUM, uint32_t index = block_index(),
                                Team team = Team::world) const {
    return with_format(dtype, [&](auto format) ANYCCL_INLINED {
      return all_reduce_as<decltype(format)>(static_cast<const char*>(symmetric_in), static_cast<char*>(symmetric_out),
                                             count, op, index, team);
    });
  }

 private:
  using Net = Network<NetworkLinked>;
  static constexpr int kLoadsAtOnce = 8;
  enum class Route { none, memory, network };

  ANYCCL_DEVICE int first_rank(Team team) const { return team == Team::world ? 0 : context_->lsa_first; }
  ANYCCL_DEVICE bool has_network() const { return (features_ & kNetwork) != 0 && context_->has_network != 0; }
  ANYCCL_DEVICE bool needs_network() const { return has_network() && context_->lsa_size != context_->size; }
  ANYCCL_DEVICE bool multicasts() const { return (features_ & kMultimem) != 0 && context_->multicast != nullptr; }
  // A multicast address and an ordinary one are aliases of the same memory, and ordinary fences do not order accesses
  // through different aliases.
  ANYCCL_DEVICE void order_aliases() const {
    if (multicasts()) fence_aliases();
  }
  ANYCCL_DEVICE bool all_succeeded(bool mine) const {
    return all_in_block(mine, const_cast<uint32_t*>(&context_->failed));
  }

  ANYCCL_DEVICE uintptr_t offset_of(const void* symmetric) const {
    const char* const base = context_->base;
    return reinterpret_cast<uintptr_t>(symmetric) - reinterpret_cast<uintptr_t>(base);
  }
  // Returns the address that has the same offset from `base` as `symmetric` has in this rank's heap.
  template <class T>
  ANYCCL_DEVICE T* rebase(T* symmetric, char* base) const {
    return base != nullptr ? reinterpret_cast<T*>(base + offset_of(symmetric)) : nullptr;
  }

  template <class T>
  static ANYCCL_DEVICE auto word(T value) {
    static_assert((sizeof(T) == 4 || sizeof(T) == 8) && T{1} / 2 == 0, "atomics take integers of 32 or 64 bits");
    if constexpr (sizeof(T) == 4) {
      return static_cast<uint32_t>(value);
    } else {
      return static_cast<uint64_t>(value);
    }
  }
  template <class T>
  static ANYCCL_DEVICE auto* words(T* at) {
    return reinterpret_cast<decltype(word(T{}))*>(at);
  }
  template <class T>
  ANYCCL_DEVICE auto* words_of(int peer, T* symmetric) const {
    return words(rebase(symmetric, context_->peers[peer]));
  }

  ANYCCL_DEVICE bool is_rank(int peer) const {
    return static_cast<uint32_t>(peer) < static_cast<uint32_t>(context_->size);
  }
  ANYCCL_DEVICE bool check(bool right, Problem problem, uint32_t detail) const {
    if (!right) report(context_->watch, problem, kAnyRank, detail);
    return right;
  }
  ANYCCL_DEVICE bool check_rank(int peer) const {
    return check(is_rank(peer), Problem::no_such_rank, static_cast<uint32_t>(peer));
  }
  ANYCCL_DEVICE bool check_signal(uint32_t index) const {
    return check(index < context_->signal_count, Problem::no_such_signal, index);
  }
  ANYCCL_DEVICE bool check_barrier(uint32_t index) const {
    return check(index < context_->barrier_count, Problem::no_such_barrier, index);
  }
  ANYCCL_DEVICE bool check_range(const void* symmetric, size_t bytes) const {
    const uintptr_t offset = offset_of(symmetric);
    return check(offset <= context_->bytes && bytes <= context_->bytes - offset, Problem::not_symmetric, 0);
  }

  ANYCCL_DEVICE Route route_to(int peer, const void* symmetric, size_t bytes) const {
    if (!check_rank(peer) || !check_range(symmetric, bytes)) return Route::none;
    if (context_->peers[peer] != nullptr) return Route::memory;
    return check(has_network(), Problem::unreachable, static_cast<uint32_t>(peer)) ? Route::network : Route::none;
  }

  ANYCCL_DEVICE Route route_of_atomic(int peer, const void* symmetric, size_t bytes) const {
    const Route route = route_to(peer, symmetric, bytes);
    return route == Route::memory && needs_network() ? Route::network : route;
  }

  ANYCCL_DEVICE Route route_of_copy(int peer, const void* symmetric, const void* local, size_t bytes) const {
    const Route route = route_to(peer, symmetric, bytes);
    return route == Route::network && !check_range(local, bytes) ? Route::none : route;
  }

  ANYCCL_DEVICE bool try_put(void* symmetric_to, const void* from, size_t bytes, int peer) const {
    sync_block();
    const Route route = route_of_copy(peer, symmetric_to, from, bytes);
    if (route == Route::memory) copy_in_block(rebase(symmetric_to, context_->peers[peer]), from, bytes);
    if (route == Route::network) Net::put(symmetric_to, from, bytes, peer);
    sync_block();
    return route != Route::none;
  }

  ANYCCL_DEVICE void after_wait(uint64_t* flag) const {
    order_aliases();
    if (has_network()) Net::see_arrived_data(flag);
  }

  // These functions do not check their route. Their callers have passed a barrier with the ranks, which has checked it,
  // or use only the lsa team.
  ANYCCL_DEVICE Pack load_from(int peer, const char* symmetric, size_t bytes) const {
    if (has_network() && context_->peers[peer] == nullptr) return Net::load_part(symmetric, bytes, peer);
    return load_part(rebase(symmetric, context_->peers[peer]), bytes);
  }
  ANYCCL_DEVICE void store_to_all(Team team, char* symmetric, size_t bytes, Pack value) const {
    for (int peer = first_rank(team); peer < first_rank(team) + size(team); ++peer) {
      if (has_network() && context_->peers[peer] == nullptr) {
        Net::store_part(symmetric, bytes, value, peer);
      } else {
        store_part(rebase(symmetric, context_->peers[peer]), bytes, value);
      }
    }
  }
  // Loads an aligned pack, or one word of it, from each of `count` ranks. A branch between two loads would make AMD's
  // compiler wait for the first, so there are always `Loads` of them, and the spare ones read this rank's own memory.
  template <int Loads>
  ANYCCL_DEVICE void load_at_once(Pack (&packs)[kLoadsAtOnce], int first, int count, const char* symmetric,
                                  bool whole) const {
    const uintptr_t offset = offset_of(symmetric);
    const int me = context_->rank;
    const char* sources[unsigned{Loads}];
    ANYCCL_UNROLL
    for (int i = 0; i < Loads; ++i) {
      const char* const base = context_->peers[i < count ? first + i : me];
      sources[i] = base + offset;
    }
    if (whole) {
      ANYCCL_UNROLL
      for (int i = 0; i < Loads; ++i) packs[i] = load_pack(sources[i]);
    } else {
      ANYCCL_UNROLL
      for (int i = 0; i < Loads; ++i) packs[i] = {{reinterpret_cast<const Unit<4>*>(sources[i])->words[0], 0, 0, 0}};
    }
  }
  // Combines in the order of the ranks. Each load is a round trip on a link, so where it can, this issues a batch of
  // them before it uses the first. The batch moves down by one for each rank, because an index that is not a constant
  // would put it in local memory, and unrolling the loop would multiply the code of every format.
  template <class Format>
  ANYCCL_DEVICE Pack reduce_over(Team team, const char* symmetric, size_t bytes, anyccl_op op) const {
    const int first = first_rank(team);
    const int ranks = size(team);
    const bool whole = bytes >= kPackBytes && is_aligned(symmetric, kPackBytes);
    const bool one_word = bytes == 4 && is_aligned(symmetric, 4);
    const bool in_batches = (whole || one_word) && (team == Team::lsa || !needs_network());
    Pack batch[kLoadsAtOnce] = {};
    Values<Format> values(batch[0]);
    ANYCCL_KEEP_ROLLED
    for (int member = 0; member < ranks; ++member) {
      const int left = ranks - member;
      if (!in_batches) {
        batch[0] = load_from(first + member, symmetric, bytes);
      } else if (member % kLoadsAtOnce == 0) {
        if (left <= 2) {
          load_at_once<2>(batch, first + member, left, symmetric, whole);
        } else if (left <= 4) {
          load_at_once<4>(batch, first + member, left, symmetric, whole);
        } else {
          load_at_once<kLoadsAtOnce>(batch, first + member, left, symmetric, whole);
        }
      }
      if (member == 0) {
        values = Values<Format>(batch[0]);
      } else {
        values.combine(batch[0], op);
      }
      ANYCCL_UNROLL
      for (int i = 1; i < kLoadsAtOnce; ++i) batch[i - 1] = batch[i];
    }
    return values.finish(op, ranks);
  }

  // Each rank reduces one slice of all inputs, and writes the result to all outputs. The first barrier makes sure that
  // every input is ready and every output is free. The second makes sure that every slice has been written, and that no
  // peer still reads this rank's input.
  template <class Format>
  ANYCCL_DEVICE bool all_reduce_as(const char* in, char* out, size_t count, anyccl_op op, uint32_t index,
                                   Team team) const {
    const size_t bytes = count * Format::kBytes;
    if (!check_range(in, bytes) || !check_range(out, bytes) || !barrier(index, team)) return false;
    const auto ranks = static_cast<size_t>(size(team));
    const size_t slice = (bytes + ranks * kPackBytes - 1) / (ranks * kPackBytes) * kPackBytes;
    const size_t start = static_cast<size_t>(rank(team)) * slice;
    for (size_t at = start + size_t{thread_index()} * kPackBytes; at < start + slice && at < bytes;
         at += size_t{thread_count()} * kPackBytes) {
      store_to_all(team, out + at, bytes - at, reduce_over<Format>(team, in + at, bytes - at, op));
    }
    return barrier(index, team);
  }

  const Context* context_;
  unsigned features_;
};

using Heap = BasicHeap<ANYCCL_HAS_NETWORK>;

}  // namespace ANYCCL_PLATFORM
}  // namespace anyccl::device

#endif
