#include "python/segments.hpp"

#include <algorithm>
#include <array>
#include <mutex>

#include "base/align.hpp"

namespace anyccl::python {
namespace {

// PyTorch passes no context to an allocator, so each pool needs functions of its own. It calls them under its own lock,
// which a thread that has the GIL may be waiting for, so they must not touch Python.
constexpr size_t kMostPools = 64;
constexpr size_t kSegmentAlignment = 512;

// PyTorch frees a pool's segments only when the pool ends, so they are never handed out twice.
struct Pool {
  anyccl_heap* heap = nullptr;
  char* next = nullptr;
  size_t bytes_left = 0;
  size_t users = 0;  // The live segments, and the NativeSegments.
};

std::mutex pools_mutex;
std::array<Pool, kMostPools> pools;

void* allocate_from(Pool& pool, size_t bytes) {
  const std::lock_guard lock(pools_mutex);
  bytes = base::round_up(bytes, kSegmentAlignment);
  if (bytes > pool.bytes_left) return nullptr;
  pool.bytes_left -= bytes;
  ++pool.users;
  return std::exchange(pool.next, pool.next + bytes);
}

void drop_user(Pool& pool) {
  std::unique_lock lock(pools_mutex);
  if (--pool.users != 0) return;
  anyccl_heap* const heap = std::exchange(pool, {}).heap;
  lock.unlock();
  anyccl_heap_destroy(heap);
}

struct Functions {
  void* (*allocate)(size_t bytes, int device, void* stream);
  void (*release)(void* segment, size_t bytes, int device, void* stream);
};

constexpr auto kFunctions = []<size_t... Index>(std::index_sequence<Index...>) {
  return std::array{Functions{[](size_t bytes, int, void*) { return allocate_from(pools[Index], bytes); },
                              [](void*, size_t, int, void*) { drop_user(pools[Index]); }}...};
}(std::make_index_sequence<kMostPools>());

size_t open_pool(const NativeCommunicator& comm, size_t bytes) {
  const auto owner = comm.use();
  std::unique_ptr<anyccl_heap, anyccl_status (*)(anyccl_heap*)> heap(nullptr, anyccl_heap_destroy);
  void* memory = nullptr;
  without_gil([&] {
    anyccl_heap* created = nullptr;
    anyccl_heap_options options = ANYCCL_HEAP_OPTIONS_INIT;
    options.symmetric_calls = 1;
    check(anyccl_heap_create(owner->get(), bytes, &options, &created));
    heap.reset(created);
    check(anyccl_heap_alloc(created, bytes, &memory));
  });
  const std::lock_guard lock(pools_mutex);
  auto* const unused = std::ranges::find(pools, 0U, &Pool::users);
  if (unused == pools.end())
    refuse("mem_pool", "a process can have at most " + std::to_string(kMostPools) + " pools at once");
  *unused = {heap.release(), static_cast<char*>(memory), bytes, 1};
  return static_cast<size_t>(unused - pools.begin());
}

}  // namespace

NativeSegments::NativeSegments(const NativeCommunicator& comm, size_t bytes) : pool_(open_pool(comm, bytes)) {}

NativeSegments::~NativeSegments() {
  release_without_gil([&] { drop_user(pools[pool_]); });
}

std::pair<uintptr_t, uintptr_t> NativeSegments::functions() const {
  return {reinterpret_cast<uintptr_t>(kFunctions[pool_].allocate),
          reinterpret_cast<uintptr_t>(kFunctions[pool_].release)};
}

}  // namespace anyccl::python
