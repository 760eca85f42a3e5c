// Implements a few of NCCL's calls, on host memory, for processes of one machine.
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <ctime>

namespace {

constexpr size_t kSlotBytes = 131072;
constexpr int kMostRanks = 8;

// These constants have the values that nccl.h gives them.
enum Result : int { kSuccess = 0, kSystemError = 2, kInvalidUsage = 5, kRemoteError = 6 };
constexpr int kUint8 = 1;
constexpr int kFloat32 = 7;
constexpr int kSum = 0;

struct UniqueId {
  std::array<char, 128> name;
};

struct Shared {
  std::atomic<int> arrivals;
  alignas(64) std::array<std::array<float, kSlotBytes / sizeof(float)>, kMostRanks> slots;
};

struct Comm {
  // A rank spins briefly and then sleeps. Yielding instead would cost a whole time slice each time on a busy machine.
  bool meet() {
    const auto start = std::chrono::steady_clock::now();
    const timespec longest_sleep = {1, 0};
    expected += size;
    if (++shared->arrivals == expected) syscall(SYS_futex, &shared->arrivals, FUTEX_WAKE, kMostRanks);
    for (int seen = shared->arrivals; seen < expected; seen = shared->arrivals) {
      const auto waited = std::chrono::steady_clock::now() - start;
      if (waited > std::chrono::seconds(30)) return false;
      if (waited > std::chrono::microseconds(20))
        syscall(SYS_futex, &shared->arrivals, FUTEX_WAIT, seen, &longest_sleep);
    }
    return true;
  }

  // Exchanges the data in pieces. Each rank copies a piece into its own slot of shared memory, and then calls
  // `take(peer, slot, offset, bytes)` for every rank's slot.
  template <class Take>
  Result exchange(const void* in, size_t total, Take take) {
    for (size_t offset = 0; offset < total; offset += kSlotBytes) {
      const size_t bytes = std::min(kSlotBytes, total - offset);
      std::memcpy(shared->slots[rank].data(), static_cast<const char*>(in) + offset, bytes);
      if (!meet()) return kRemoteError;
      for (size_t peer = 0; peer < static_cast<size_t>(size); ++peer)
        take(peer, shared->slots[peer].data(), offset, bytes);
      if (!meet()) return kRemoteError;
    }
    return kSuccess;
  }

  Shared* shared;
  size_t rank;
  int size;
  int expected = 0;
};

}  // namespace

extern "C" {

const char* ncclGetErrorString(int result) { return result == kInvalidUsage ? "tinyccl does not have this" : "failed"; }

int ncclGetUniqueId(UniqueId* id) {
  const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
  std::snprintf(id->name.data(), id->name.size(), "/tinyccl-%d-%ld", getpid(), static_cast<long>(now));
  return kSuccess;
}

int ncclCommInitRank(void** handle, int size, UniqueId id, int rank) {
  if (size > kMostRanks) return kInvalidUsage;
  const int file = shm_open(id.name.data(), O_RDWR | O_CREAT, 0600);
  if (file < 0) return kSystemError;
  void* const memory = ftruncate(file, sizeof(Shared)) == 0
                           ? mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                           : MAP_FAILED;
  close(file);
  Comm comm{static_cast<Shared*>(memory), static_cast<size_t>(rank), size};
  const bool has_met = memory != MAP_FAILED && comm.meet();
  shm_unlink(id.name.data());
  if (has_met) *handle = new Comm(comm);
  return has_met ? kSuccess : kSystemError;
}

int ncclCommDestroy(void* handle) {
  munmap(static_cast<Comm*>(handle)->shared, sizeof(Shared));
  delete static_cast<Comm*>(handle);
  return kSuccess;
}

int ncclAllReduce(const void* in, void* out, size_t count, int type, int op, void* handle, void* /*stream*/) {
  if (type != kFloat32 || op != kSum) return kInvalidUsage;
  return static_cast<Comm*>(handle)->exchange(in, count * sizeof(float),
                                              [&](size_t peer, const float* slot, size_t offset, size_t bytes) {
                                                float* const sums = static_cast<float*>(out) + offset / sizeof(float);
                                                for (size_t i = 0; i < bytes / sizeof(float); ++i)
                                                  sums[i] = peer == 0 ? slot[i] : sums[i] + slot[i];
                                              });
}

int ncclAllGather(const void* in, void* out, size_t count, int type, void* handle, void* /*stream*/) {
  if (type != kUint8) return kInvalidUsage;
  return static_cast<Comm*>(handle)->exchange(
      in, count, [&](size_t peer, const float* slot, size_t offset, size_t bytes) {
        std::memcpy(static_cast<char*>(out) + peer * count + offset, slot, bytes);
      });
}

int ncclCommGetAsyncError(void* /*handle*/, int* result) { return *result = kSuccess; }
// Another thread may still be waiting in a call, so aborting must not free the memory.
int ncclCommAbort(void* /*handle*/) { return kSuccess; }
int ncclGroupStart() { return kSuccess; }
int ncclGroupEnd() { return kSuccess; }
int ncclReduce() { return kInvalidUsage; }
int ncclReduceScatter() { return kInvalidUsage; }
int ncclBroadcast() { return kInvalidUsage; }
int ncclSend() { return kInvalidUsage; }
int ncclRecv() { return kInvalidUsage; }

}  // extern "C"
