// Exports device.hpp as C functions that Triton kernels can call. WriteManifest.cmake reads the lines that begin with
// ANYCCL_EXPORT and ANYCCL_CHOICE, and anyccl.triton builds its calls from that manifest. Nothing else checks that a
// call matches its callee.
//
// All threads of a block make each call. The first two arguments are the context and a constant set of features, which
// lets the compiler drop the code of features that the heap lacks. Every function returns a value, because Triton needs
// one. None may use shared memory, because Triton does not reserve any for it.

// Triton's blocks have one dimension. Its grids may have more, but no export asks for a block's number.
#define ANYCCL_FLAT_GRID
#include "fixed.hpp"
// This must follow fixed.hpp, which changes the types of the context's fields.
#include "anyccl/device.hpp"

using namespace anyccl::device;

namespace {

// Triton passes only numbers.
using Address = uint64_t;
using Bool = int32_t;
using Nothing = int32_t;
using Feature = uint32_t;

// The cast through the global address space lets the compiler use global accesses instead of generic ones.
template <class T = void>
ANYCCL_DEVICE T* pointer(Address address) {
  return (T*)(__attribute__((address_space(1))) T*)address;
}
ANYCCL_DEVICE Address address_of(const void* at) { return reinterpret_cast<Address>(at); }

// Runs an atomic operation once for the block. The first thread gets the old value, and the others get 0.
template <class Atomic>
ANYCCL_DEVICE uint64_t once_for_block(Address symmetric, uint32_t bytes, Atomic atomic) {
  sync_block();
  if (thread_index() != 0) return 0;
  if (bytes == 4) return atomic(pointer<uint32_t>(symmetric), uint32_t{});
  return atomic(pointer<uint64_t>(symmetric), uint64_t{});
}

// Makes a Heap, and forces the context's fields to be loaded together at this point. A kernel's first call is often
// made while the previous kernel is still running, which hides the latency of these loads.
ANYCCL_DEVICE Heap with_context_read(const Context* known, Feature features) {
#if !defined(__HIP__)
  asm volatile("" ::"r"(+known->rank), "r"(+known->size), "r"(+known->barrier_count), "l"(+known->base),
               "l"(+known->bytes), "l"(+known->arrivals), "l"(+known->sent));
#endif
  return Heap(known, features);
}

ANYCCL_DEVICE uint32_t sum_of_word(const Heap& heap, Address symmetric, anyccl_dtype dtype) {
  return heap.multicast_load_sum(pointer(symmetric), dtype, 4).words[0];
}

}  // namespace

#define ANYCCL_CHOICE(type, name, constant, value) static_assert(constant == static_cast<type>(value))
#define ANYCCL_EXPORT(result, name, ...)                                  \
  extern "C" __attribute__((device, always_inline)) result anyccl_##name( \
      Address context, [[maybe_unused]] Feature features, ##__VA_ARGS__)
#define HEAP Heap(pointer(context), features)

ANYCCL_CHOICE(Feature, "network", kNetwork, 1);
ANYCCL_CHOICE(Feature, "multimem", kMultimem, 2);
ANYCCL_CHOICE(Team, "world", Team::world, 0);
ANYCCL_CHOICE(Team, "lsa", Team::lsa, 1);
ANYCCL_CHOICE(SignalOp, "set", SignalOp::set, 0);
ANYCCL_CHOICE(SignalOp, "add", SignalOp::add, 1);
ANYCCL_CHOICE(Order, "release", Order::release, 0);
ANYCCL_CHOICE(Order, "relaxed", Order::relaxed, 1);
ANYCCL_CHOICE(Scope, "cta", Scope::block, 0);
ANYCCL_CHOICE(Scope, "gpu", Scope::gpu, 1);
ANYCCL_CHOICE(Scope, "sys", Scope::system, 2);
ANYCCL_CHOICE(Compare, "==", Compare::eq, 1);
ANYCCL_CHOICE(Compare, "!=", Compare::ne, 2);
ANYCCL_CHOICE(Compare, ">", Compare::gt, 3);
ANYCCL_CHOICE(Compare, ">=", Compare::ge, 4);
ANYCCL_CHOICE(Compare, "<", Compare::lt, 5);
ANYCCL_CHOICE(Compare, "<=", Compare::le, 6);
ANYCCL_CHOICE(anyccl_op, "sum", ANYCCL_SUM, 0);
ANYCCL_CHOICE(anyccl_op, "prod", ANYCCL_PROD, 1);
ANYCCL_CHOICE(anyccl_op, "max", ANYCCL_MAX, 2);
ANYCCL_CHOICE(anyccl_op, "min", ANYCCL_MIN, 3);
ANYCCL_CHOICE(anyccl_op, "avg", ANYCCL_AVG, 4);
ANYCCL_CHOICE(anyccl_dtype, "int8", ANYCCL_I8, 0);
ANYCCL_CHOICE(anyccl_dtype, "uint8", ANYCCL_U8, 1);
ANYCCL_CHOICE(anyccl_dtype, "int32", ANYCCL_I32, 2);
ANYCCL_CHOICE(anyccl_dtype, "uint32", ANYCCL_U32, 3);
ANYCCL_CHOICE(anyccl_dtype, "int64", ANYCCL_I64, 4);
ANYCCL_CHOICE(anyccl_dtype, "uint64", ANYCCL_U64, 5);
ANYCCL_CHOICE(anyccl_dtype, "fp16", ANYCCL_F16, 6);
ANYCCL_CHOICE(anyccl_dtype, "fp32", ANYCCL_F32, 7);
ANYCCL_CHOICE(anyccl_dtype, "fp64", ANYCCL_F64, 8);
ANYCCL_CHOICE(anyccl_dtype, "bf16", ANYCCL_BF16, 9);
ANYCCL_CHOICE(anyccl_dtype, "fp8e4nv", ANYCCL_F8E4M3, 10);
ANYCCL_CHOICE(anyccl_dtype, "fp8e5", ANYCCL_F8E5M2, 11);

// ---- Ranks and pointers ----

ANYCCL_EXPORT(int32_t, rank, Team team) { return HEAP.rank(team); }
ANYCCL_EXPORT(int32_t, size, Team team) { return HEAP.size(team); }
ANYCCL_EXPORT(int32_t, world_rank, Team team, int32_t member) { return HEAP.world_rank(team, member); }
ANYCCL_EXPORT(Bool, reachable, int32_t peer) { return HEAP.reachable(peer); }

ANYCCL_EXPORT(Address, peer_pointer, Address symmetric, int32_t peer) {
  return address_of(with_context_read(pointer<Context>(context), features).peer_pointer(pointer(symmetric), peer));
}
// This has no branches, so that the look-ups for all ranks can overlap. The caller checks both arguments.
ANYCCL_EXPORT(Address, unchecked_peer_pointer, Address symmetric, int32_t peer) {
  const Context& known = *pointer<Context>(context);
  const Address offset = symmetric - address_of(known.base);
  return known.peers[peer] != nullptr ? address_of(known.peers[peer]) + offset : 0;
}
ANYCCL_EXPORT(Address, signal_pointer, int32_t peer) { return address_of(HEAP.signal_pointer(peer)); }
ANYCCL_EXPORT(Address, multicast_pointer, Address symmetric) {
  return address_of(HEAP.multicast_pointer(pointer(symmetric)));
}

// ---- Multicast ----
// Each call handles one 4-byte word, of which only the first `bytes` lie inside the tile. The hardware moves only
// whole, aligned words, so partial and misaligned ones take a slower path.

ANYCCL_EXPORT(uint32_t, multicast_load_sum, Address symmetric, uint32_t bytes, anyccl_dtype dtype) {
  if (bytes == 0) return 0;
  if (dtype == ANYCCL_F32 || symmetric % 4 == 0)
    return sum_of_word(HEAP, symmetric, dtype) & (bytes == 4 ? 0xffffffff : 0xffff);
  const uint32_t first = sum_of_word(HEAP, symmetric - 2, dtype) >> 16;
  return bytes == 4 ? first | sum_of_word(HEAP, symmetric + 2, dtype) << 16 : first;
}

ANYCCL_EXPORT(Nothing, multicast_store, Address symmetric, uint32_t bytes, uint32_t word) {
  const Pack value = {{word}};
  if (bytes == 4 && symmetric % 4 == 0) {
    HEAP.multicast_store(pointer(symmetric), value, 4);
    return 0;
  }
  for (int member = 0; bytes != 0 && member < HEAP.size(Team::lsa); ++member) {
    char* const to = HEAP.peer_pointer(pointer<char>(symmetric), HEAP.world_rank(Team::lsa, member));
    if (to != nullptr) store_part(to, bytes < 4 ? bytes : 4, value);
  }
  return 0;
}

// ---- Data and atomics ----

ANYCCL_EXPORT(Nothing, put, Address to, Address source, uint64_t bytes, int32_t peer) {
  HEAP.put(pointer(to), pointer(source), bytes, peer);
  return 0;
}
ANYCCL_EXPORT(Nothing, get, Address to, Address source, uint64_t bytes, int32_t peer) {
  HEAP.get(pointer(to), pointer(source), bytes, peer);
  return 0;
}
ANYCCL_EXPORT(Nothing, put_signal, Address to, Address source, uint64_t bytes, int32_t peer, uint32_t index,
              uint64_t value, SignalOp op) {
  HEAP.put_signal(pointer(to), pointer(source), bytes, peer, index, value, op);
  return 0;
}

ANYCCL_EXPORT(uint64_t, atomic_add, Address symmetric, uint32_t bytes, uint64_t value, int32_t peer) {
  return once_for_block(symmetric, bytes, [&](auto* at, auto word) ANYCCL_INLINED {
    return HEAP.atomic_add(at, static_cast<decltype(word)>(value), peer);
  });
}
ANYCCL_EXPORT(uint64_t, atomic_exchange, Address symmetric, uint32_t bytes, uint64_t value, int32_t peer) {
  return once_for_block(symmetric, bytes, [&](auto* at, auto word) ANYCCL_INLINED {
    return HEAP.atomic_exchange(at, static_cast<decltype(word)>(value), peer);
  });
}
ANYCCL_EXPORT(uint64_t, atomic_compare_exchange, Address symmetric, uint32_t bytes, uint64_t expected, uint64_t value,
              int32_t peer) {
  return once_for_block(symmetric, bytes, [&](auto* at, auto word) ANYCCL_INLINED {
    using Word = decltype(word);
    return HEAP.atomic_compare_exchange(at, static_cast<Word>(expected), static_cast<Word>(value), peer);
  });
}

// ---- Signals and ordering ----

ANYCCL_EXPORT(Nothing, signal, int32_t peer, uint32_t index, uint64_t value, SignalOp op) {
  HEAP.signal(peer, index, value, op);
  return 0;
}
ANYCCL_EXPORT(Bool, wait, uint32_t index, Compare compare, uint64_t value, int32_t sender) {
  return HEAP.wait(index, compare, value, sender);
}
ANYCCL_EXPORT(Nothing, reset_signal, uint32_t index) {
  HEAP.reset_signal(index);
  return 0;
}

// Triton does not say which thread makes an access, so the fence must cover those of the whole block.
ANYCCL_EXPORT(Nothing, fence, Scope scope) {
  sync_block();
  HEAP.fence(scope);
  return 0;
}
ANYCCL_EXPORT(Nothing, quiet) {
  HEAP.quiet();
  return 0;
}

// ---- Barriers and collectives ----

ANYCCL_EXPORT(Nothing, arrive, uint32_t index, Team team, Order order) {
  HEAP.arrive(index, team, order);
  return 0;
}
ANYCCL_EXPORT(Bool, await_arrivals, uint32_t index, Team team) { return HEAP.await_arrivals(index, team); }
ANYCCL_EXPORT(Bool, barrier, uint32_t index, Team team, Order order) {
  return with_context_read(pointer<Context>(context), features).barrier(index, team, order);
}
ANYCCL_EXPORT(uint64_t, barriers_passed, uint32_t index) { return HEAP.barriers_passed(index); }

ANYCCL_EXPORT(Bool, all_reduce, Address source, Address to, uint64_t count, anyccl_dtype dtype, anyccl_op op,
              uint32_t index, Team team) {
  return HEAP.all_reduce(pointer(source), pointer(to), count, dtype, op, index, team);
}
