// Makes a context from the caller's own ncclDevComm and window, so that kernels can use device.hpp without libanyccl.
// Include <nccl_device.h> before this header.
#ifndef ANYCCL_DEVICE_NCCL_HPP_
#define ANYCCL_DEVICE_NCCL_HPP_

#include "anyccl/device.hpp"

namespace anyccl::device {

// Where a context's signals and barriers lie in a window.
struct FlagLayout {
  size_t offset = 0;  // The offset in bytes, which must be a multiple of 8.
  uint32_t signals = 1024;
  uint32_t barriers = 1024;
};

// Returns how many bytes the signals and barriers take. Those bytes must be zero on all ranks before any rank uses its
// context.
inline constexpr size_t flag_bytes(const FlagLayout& flags, int ranks) {
  return sizeof(uint64_t) * (flags.signals + size_t{2} * flags.barriers * static_cast<size_t>(ranks));
}

inline namespace ANYCCL_PLATFORM {

// Fills in `context`, which lies in global memory. One thread calls this, in a kernel that ends before any kernel uses
// the context. `watch` must be mapped host memory that is zero apart from its timeout_ns. The caller then plays the
// host's part: it reads the report, and sets the abort flag to end all waits.
ANYCCL_DEVICE void init_from_nccl(Context* context, const ncclDevComm& comm, ncclWindow_t window, size_t window_bytes,
                                  FlagLayout flags, Watch* watch) {
  context->rank = comm.rank;
  context->size = comm.nRanks;
  context->lsa_first = comm.rank - comm.lsaRank;
  context->lsa_size = comm.lsaSize;
  context->signal_count = flags.signals;
  context->barrier_count = flags.barriers;
  context->has_network = 0;
  context->failed = 0;
  context->base = static_cast<char*>(ncclGetLocalPointer(window, 0));
  context->bytes = window_bytes;
  const bool multicasts = comm.lsaMultimem.mcBasePtr != nullptr;
  context->multicast = multicasts ? static_cast<char*>(ncclGetLsaMultimemPointer(window, 0, comm)) : nullptr;
  context->signals = reinterpret_cast<uint64_t*>(context->base + flags.offset);
  context->arrivals = context->signals + flags.signals;
  context->sent = context->arrivals + size_t{flags.barriers} * static_cast<size_t>(comm.nRanks);
  context->watch = watch;
  for (int peer = 0; peer < kMaxRanks; ++peer) {
    const int member = peer - context->lsa_first;
    const bool reached = member >= 0 && member < comm.lsaSize;
    context->peers[peer] = reached ? static_cast<char*>(ncclGetLsaPointer(window, 0, member)) : nullptr;
  }
  if (comm.nRanks > kMaxRanks) {
    context->size = 0;
    report(watch, Problem::no_such_rank, kAnyRank, static_cast<uint32_t>(comm.nRanks - 1));
  }
}

}  // namespace ANYCCL_PLATFORM
}  // namespace anyccl::device

#endif
