// The symbols of one fake library, as its vendor and version have them. FAKE_CUDA, FAKE_HIP or neither is defined.
#include <cstdlib>
#include <list>
#include <mutex>
#include <vector>

#include "support/fakes/nccl_core.hpp"
#include "support/numbers.hpp"

using namespace anyccl::fake;

#if defined(FAKE_HIP)
FAKE_EXPORT const GpuHooks* fake_hip_hooks();
const Variant anyccl::fake::kVariant = {true, FAKE_VERSION, fake_hip_hooks};
#elif defined(FAKE_CUDA)
FAKE_EXPORT const GpuHooks* fake_cuda_hooks();
const Variant anyccl::fake::kVariant = {false, FAKE_VERSION, fake_cuda_hooks};
#else
const Variant anyccl::fake::kVariant = {false, FAKE_VERSION, nullptr};
#endif

namespace {

int give(int* out, int value) {
  *out = value;
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
FAKE_EXPORT int fake_times_called(const char* function) { return times_called(function); }

FAKE_EXPORT int ncclGetVersion(int* version) { return give(version, FAKE_VERSION); }
FAKE_EXPORT const char* ncclGetErrorString(int result) { return result == 2 ? "unhandled system error" : "fake error"; }
FAKE_EXPORT const char* ncclGetLastError(void* /*comm*/) { return last_error(); }
FAKE_EXPORT int ncclGetUniqueId(NcclId* id) { return get_unique_id(id); }
FAKE_EXPORT int ncclCommInitRank(void** comm, int size, NcclId id, int rank) {
  return init_rank(comm, size, id, rank, nullptr);
}
FAKE_EXPORT int ncclCommInitRankConfig(void** comm, int size, NcclId id, int rank, NcclConfig* config) {
  return init_rank(comm, size, id, rank, config);
}
FAKE_EXPORT int ncclCommInitAll(void** comms, int size, const int* devices) { return init_all(comms, size, devices); }
FAKE_EXPORT int ncclCommSplit(void* comm, int color, int key, void** out, NcclConfig* config) {
  return split(comm, color, key, out, config);
}
FAKE_EXPORT int ncclRedOpCreatePreMulSum(int* op, void* scalar, int dtype, int /*on_host*/, void* comm) {
  return create_premul_sum(op, scalar, dtype, comm);
}
FAKE_EXPORT int ncclRedOpDestroy(int op, void* comm) { return destroy_operator(op, comm); }
FAKE_EXPORT int ncclCommFinalize(void* /*comm*/) { return enter(__func__); }
FAKE_EXPORT int ncclCommDestroy(void* comm) { return destroy(__func__, comm); }
FAKE_EXPORT int ncclCommGetAsyncError(void* comm, int* state) { return async_error(comm, state); }
FAKE_EXPORT int ncclCommCount(void* comm, int* size) { return give(size, size_of(comm)); }
FAKE_EXPORT int ncclCommUserRank(void* comm, int* rank) { return give(rank, rank_of(comm)); }
FAKE_EXPORT int ncclCommCuDevice(void* comm, int* device) { return give(device, device_of(comm)); }
FAKE_EXPORT int ncclGroupStart() { return start_group(); }
FAKE_EXPORT int ncclGroupEnd() { return end_group(); }

FAKE_EXPORT int ncclCommAbort(void* comm) {
  stop(comm);
  return destroy(__func__, comm);
}

FAKE_EXPORT int ncclAllReduce(const void* in, void* out, size_t count, int dtype, int op, void* comm, void* stream) {
  return request({__func__, ANYCCL_ALL_REDUCE, in, out, count, dtype, op, 0, comm, stream});
}
FAKE_EXPORT int ncclReduce(const void* in, void* out, size_t count, int dtype, int op, int root, void* comm,
                           void* stream) {
  return request({__func__, ANYCCL_REDUCE, in, out, count, dtype, op, root, comm, stream});
}
FAKE_EXPORT int ncclReduceScatter(const void* in, void* out, size_t count, int dtype, int op, void* comm,
                                  void* stream) {
  return request({__func__, ANYCCL_REDUCE_SCATTER, in, out, count, dtype, op, 0, comm, stream});
}
FAKE_EXPORT int ncclAllGather(const void* in, void* out, size_t count, int dtype, void* comm, void* stream) {
  return request({__func__, ANYCCL_ALL_GATHER, in, out, count, dtype, 0, 0, comm, stream});
}
FAKE_EXPORT int ncclSend(const void* in, size_t count, int dtype, int peer, void* comm, void* stream) {
  return request({__func__, ANYCCL_SEND, in, nullptr, count, dtype, 0, peer, comm, stream});
}
FAKE_EXPORT int ncclRecv(void* out, size_t count, int dtype, int peer, void* comm, void* stream) {
  return request({__func__, ANYCCL_RECV, nullptr, out, count, dtype, 0, peer, comm, stream});
}

#define FAKE_ROOTED(name, kind)                                                                                  \
  FAKE_EXPORT int name(const void* in, void* out, size_t count, int dtype, int root, void* comm, void* stream) { \
    return request({__func__, kind, in, out, count, dtype, 0, root, comm, stream});                              \
  }
#define FAKE_ALL_TO_ALL(name)                                                                          \
  FAKE_EXPORT int name(const void* in, void* out, size_t count, int dtype, void* comm, void* stream) { \
    return request({__func__, ANYCCL_ALL_TO_ALL, in, out, count, dtype, 0, 0, comm, stream});          \
  }

FAKE_ROOTED(ncclBroadcast, ANYCCL_BROADCAST)
FAKE_EXPORT int ncclBcast(void* buffer, size_t count, int dtype, int root, void* comm, void* stream) {
  return ncclBroadcast(buffer, buffer, count, dtype, root, comm, stream);
}
#if defined(FAKE_HIP) || FAKE_VERSION >= 22803
FAKE_ROOTED(ncclGather, ANYCCL_GATHER)
FAKE_ROOTED(ncclScatter, ANYCCL_SCATTER)
#endif
#if defined(FAKE_HIP)
FAKE_ALL_TO_ALL(ncclAllToAll)
FAKE_EXPORT int ncclAllToAllv(const char* in, const size_t* send_counts, const size_t* send_offsets, char* out,
                              const size_t* recv_counts, const size_t* recv_offsets, int dtype, void* comm,
                              void* stream) {
  const size_t width = anyccl::test::width_of(static_cast<anyccl_dtype>(dtype));
  ncclGroupStart();
  for (int peer = 0; peer < size_of(comm); ++peer) {
    ncclSend(in + send_offsets[peer] * width, send_counts[peer], dtype, peer, comm, stream);
    ncclRecv(out + recv_offsets[peer] * width, recv_counts[peer], dtype, peer, comm, stream);
  }
  return ncclGroupEnd();
}
#endif
#if FAKE_VERSION >= 22803
FAKE_ALL_TO_ALL(ncclAlltoAll)
#endif

#if FAKE_VERSION >= 22700
FAKE_EXPORT int ncclGroupSimulateEnd(void* /*estimate*/) { return end_group(false); }
FAKE_EXPORT int ncclCommInitRankScalable(void** comm, int size, int rank, int /*id_count*/, NcclId* ids,
                                         NcclConfig* config) {
  return init_rank(comm, size, ids[0], rank, config);
}
FAKE_EXPORT int ncclCommShrink(void* comm, int* excluded, int count, void** out, NcclConfig* config, int flags) {
  return shrink(comm, excluded, count, out, config, flags);
}
#endif

#if FAKE_VERSION >= 23200
FAKE_EXPORT int ncclCommSuspend(void* /*comm*/, int /*flags*/) { return enter(__func__); }
FAKE_EXPORT int ncclCommResume(void* /*comm*/) { return enter(__func__); }
FAKE_EXPORT int ncclAllReduceConfig(const void* in, void* out, size_t count, int dtype, int op, void* comm,
                                    void* stream, const void* /*config*/) {
  return request({__func__, ANYCCL_ALL_REDUCE, in, out, count, dtype, op, 0, comm, stream});
}
#endif

#if defined(FAKE_CUDA) && FAKE_VERSION >= 22807
FAKE_EXPORT int ncclCommRevoke(void* comm, int /*flags*/) { return enter(__func__) + stop(comm); }
#endif

#if (defined(FAKE_CUDA) || defined(FAKE_HIP)) && FAKE_VERSION >= 21900
FAKE_EXPORT int ncclMemAlloc(void** pointer, size_t bytes) {
  return enter(__func__) + kVariant.gpu()->allocate(pointer, bytes);
}
FAKE_EXPORT int ncclMemFree(void* pointer) { return enter(__func__) + kVariant.gpu()->release(pointer); }
FAKE_EXPORT int ncclCommDeregister(void* comm, void* handle) { return deregister_buffer(comm, handle); }
FAKE_EXPORT int ncclCommRegister(void* comm, void* buffer, size_t bytes, void** handle) {
  *handle = buffer;
  return register_buffer(comm, buffer, bytes);
}
#endif

#if FAKE_VERSION >= 22902
namespace {

struct Window {
  void* comm;
  std::vector<void*> peers;
};

}  // namespace

// Ranks must be processes. As in the real library, a window that cannot be made is null, and that is no error.
FAKE_EXPORT int ncclCommWindowRegister(void* comm, void* buffer, size_t /*bytes*/, void** window, int /*flags*/) {
  *window = nullptr;
  if (std::getenv("NCCL_WIN_ENABLE") != nullptr) return 0;
  const GpuHooks& gpu = *kVariant.gpu();
  const auto size = static_cast<size_t>(size_of(comm));
  const auto rank = static_cast<size_t>(rank_of(comm));
  void* table = nullptr;
  gpu.allocate(&table, size * sizeof(IpcHandle));
  auto* const handles = reinterpret_cast<IpcHandle*>(gpu.translate(table, size * sizeof(IpcHandle)));
  gpu.export_memory(&handles[rank], buffer);
  // Ranks that share a GPU also share its default stream.
  void* stream = nullptr;
  gpu.create_stream(&stream, 0);
  const int result =
      ncclAllGather(static_cast<IpcHandle*>(table) + rank, table, sizeof(IpcHandle), ANYCCL_U8, comm, stream);
  gpu.synchronize(stream);
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  static std::list<Window> windows;
  Window& made = windows.emplace_back(Window{comm, std::vector(size, buffer)});
  for (size_t peer = 0; peer < size; ++peer) {
    if (peer != rank) gpu.import_memory(&made.peers[peer], handles[peer], 0);
  }
  *window = &made;
  return result;
}
FAKE_EXPORT int ncclCommWindowDeregister(void* /*comm*/, void* /*window*/) { return enter(__func__); }
FAKE_EXPORT int ncclGetPeerDevicePointer(void* window, size_t offset, int peer, void** out) {
  *out = static_cast<char*>(static_cast<Window*>(window)->peers.at(static_cast<size_t>(peer))) + offset;
  return 0;
}
// The fake has no multicast, so the address that it gives is only the rank's own.
FAKE_EXPORT int ncclGetLsaMultimemDevicePointer(void* window, size_t offset, void** out) {
  *out = nullptr;
  if (setting("FAKE_NCCL_NVLS", 0) == 0) return 0;
  void* const comm = static_cast<Window*>(window)->comm;
  if (const int result = create_multicast_group(comm)) return result;
  return ncclGetPeerDevicePointer(window, offset, rank_of(comm), out);
}
#endif
// NOLINTEND(readability-identifier-naming)
