// Instantiates every function of device.hpp for nvcc. With WITH_NCCL, it also makes a context from NCCL's device types.
#if defined(WITH_NCCL)
#include <nccl.h>
#include <nccl_device.h>

#include "anyccl/device/nccl.hpp"
#else
#include "anyccl/device.hpp"
#endif

namespace device = anyccl::device;

// These instantiate all members that are not templates themselves.
template class device::BasicHeap<false>;
template class device::BasicHeap<true>;

template <class Word>
__device__ Word use_atomics(const device::Heap& heap, Word* word, int peer) {
  return heap.atomic_add(word, 1, peer) + heap.atomic_exchange(word, 2, peer) +
         heap.atomic_compare_exchange(word, 2, 3, peer) + *heap.peer_pointer(word, peer) +
         *heap.multicast_pointer(word);
}

__global__ void use_everything(const void* context, char* data, size_t count, anyccl_dtype dtype, anyccl_op op,
                               device::Team team, device::Order order, device::Scope scope, device::Compare compare,
                               device::SignalOp signal_op, uint64_t* out) {
  const device::Heap heap(context);
  const int peer = heap.world_rank(team, (heap.rank(team) + 1) % heap.size(team));
  heap.multicast_store(data, heap.multicast_load_sum(data, dtype));
  heap.put(data, data + count, count, peer);
  heap.get(data, data + count, count, peer);
  heap.put_signal(data, data + count, count, peer, 0, 1, signal_op);
  heap.signal(peer, 1, 1, signal_op);
  heap.thread_signal(peer, 2, 1, signal_op);
  heap.reset_signal(3);
  heap.fence(scope);
  heap.quiet();
  heap.arrive(0, team, order);
  out[0] = heap.await_arrivals(0, team) && heap.barrier(1, team, order) && heap.wait(1, compare, 1, peer) &&
           heap.thread_wait(2, compare, 1) && heap.all_reduce(data, data, count, dtype, op) && heap.reachable(peer);
  out[1] = heap.barriers_passed() + *heap.signal_pointer(peer);
  out[2] = use_atomics(heap, reinterpret_cast<int32_t*>(data), peer) +
           use_atomics(heap, reinterpret_cast<uint32_t*>(data), peer) +
           use_atomics(heap, reinterpret_cast<int64_t*>(data), peer) +
           use_atomics(heap, reinterpret_cast<uint64_t*>(data), peer);
}

#if defined(WITH_NCCL)
static_assert(device::flag_bytes({0, 2, 3}, 4) == 8 * (2 + 2 * 3 * 4));

__global__ void make_context(device::Context* context, ncclDevComm comm, ncclWindow_t window, size_t bytes,
                             device::Watch* watch) {
  device::init_from_nccl(context, comm, window, bytes, {}, watch);
}
#endif
