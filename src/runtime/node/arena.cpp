#include "runtime/node/arena.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/align.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "runtime/core/failure.hpp"

namespace anyccl::runtime {
namespace {

constexpr uint64_t kGranule = ExtentAllocator::kGranule;
// This keeps well below the kernel's usual limit of 65,530 mappings for a process.
constexpr size_t kMostPeerBuffers = 4096;

std::map<uint64_t, std::weak_ptr<Arena>>& attached_arenas() {
  static auto* const arenas = new std::map<uint64_t, std::weak_ptr<Arena>>;
  return *arenas;
}

template <class Map>
void drop_expired(Map& map) {
  std::erase_if(map, [](const auto& entry) { return entry.second.expired(); });
}

uint64_t host_memory() {
  struct sysinfo memory = {};
  if (sysinfo(&memory) != 0) return uint64_t{1} << 40;
  return (uint64_t{memory.totalram} + memory.totalswap) * memory.mem_unit;
}

// Pages that are never touched cost nothing, so the file may well be larger than the host's memory.
uint64_t unlimited_capacity() { return std::max(uint64_t{1} << 40, 8 * host_memory()); }

[[noreturn]] void fail_on_full_file(size_t bytes, uint64_t capacity) {
  const bool by_limit = capacity < unlimited_capacity();
  fail(ANYCCL_OUT_OF_MEMORY, "cannot allocate ", bytes, " bytes: shared memory has reached ",
       by_limit ? "the file size limit of " : "its limit of ", capacity, " bytes",
       by_limit ? "; raise it with `ulimit -f unlimited`" : "");
}

}  // namespace

void check_fits_in_memory(size_t bytes) {
  if (bytes > host_memory())
    fail(ANYCCL_OUT_OF_MEMORY, "cannot allocate ", bytes, " bytes: that is more memory than this host has");
}

Mapping::Mapping(int fd, Extent extent, bool writable) : extent_(extent) {
  void* data = mmap(nullptr, extent.bytes, writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, fd,
                    static_cast<off_t>(extent.offset));
  if (data == MAP_FAILED) base::throw_errno("cannot map ", extent.bytes, " bytes of shared memory");
  data_ = static_cast<std::byte*>(data);
}

Mapping::~Mapping() { munmap(data_, extent_.bytes); }

uint64_t Arena::header_bytes(uint64_t capacity) {
  return base::round_up(sizeof(Header) + ExtentAllocator::state_bytes(capacity), kGranule);
}

Arena::Arena(base::Descriptor file)
    : file_(std::move(file)),
      capacity_(static_cast<uint64_t>(file_.initial_size())),
      header_(fd(), {0, header_bytes(capacity_)}, true),
      allocator_(&header() + 1, header_.extent().bytes, capacity_),
      process_(header().process_count.fetch_add(1)),
      liveness_(fd(), process_) {
  if (Process* const entry = entry_of(process_)) entry->id.store(own_process_id());
}

std::shared_ptr<Arena> Arena::create() {
  base::Descriptor file = base::above_standard_streams(memfd_create(kArenaName, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file) base::throw_errno("cannot create shared memory");
  // Growing a file past this limit would raise SIGXFSZ.
  rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_FSIZE, &limit);
  const uint64_t capacity = std::min<uint64_t>(unlimited_capacity(), limit.rlim_cur);
  if (capacity < kGranule) fail_on_full_file(kGranule, capacity);
  // A descriptor of the file may have the number of a closed standard stream for a moment, here or in a peer, and
  // another thread may print just then. The first truncation removes what it has written, and the seal and the position
  // make later writes fail.
  if (ftruncate(file.get(), 0) != 0 || ftruncate(file.get(), static_cast<off_t>(capacity)) != 0)
    base::throw_errno("cannot size shared memory");
  fcntl(file.get(), F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK);
  lseek(file.get(), 0, SEEK_END);
  fchmod(file.get(), S_IRUSR | S_IWUSR);

  const uint64_t token = base::random_token();
  std::shared_ptr<Arena> arena = attach(token, [&] { return std::move(file); });
  arena->header().token = token;
  return arena;
}

std::shared_ptr<Arena> Arena::attach(uint64_t token, const std::function<base::Descriptor()>& receive) {
  [[maybe_unused]] static const int registered = [] {
    // Fork handlers run in reverse order, so this makes ours run before the one that takes the mutex.
    base::process_mutex();
    pthread_atfork(note_fork, nullptr, nullptr);
    return on_exit(note_exit, nullptr);
  }();
  const std::lock_guard lock(base::process_mutex());
  drop_expired(attached_arenas());
  std::shared_ptr<Arena> arena = attached_arenas()[token].lock();
  if (!arena || arena->owner_.forked_since()) attached_arenas()[token] = arena = std::make_shared<Arena>(receive());
  return arena;
}

template <class Visitor>
void Arena::for_each_own(Visitor visit) {
  const std::lock_guard lock(base::process_mutex());
  for (const auto& [token, entry] : attached_arenas()) {
    const std::shared_ptr<Arena> arena = entry.lock();
    if (arena && !arena->owner_.forked_since()) visit(*arena);
  }
}

void Arena::note_exit(int status, void* /*unused*/) {
  if (status != 0) return;
  for_each_own([](const Arena& arena) {
    if (Process* const entry = arena.entry_of(arena.process_)) entry->exited_normally.store(true);
  });
}

void Arena::note_fork() {
  for_each_own([](const Arena& arena) { arena.header().forks.fetch_add(1); });
}

Arena::Process* Arena::entry_of(uint32_t process) const {
  return process < header().processes.size() ? &header().processes[process] : nullptr;
}

bool Arena::has_exited_normally(uint32_t process) const {
  const Process* const entry = entry_of(process);
  return entry != nullptr && entry->exited_normally.load();
}

int Arena::fd() const {
  const int fd = file_.get();
  if (fd < 0) {
    fail(ANYCCL_SYSTEM_ERROR, "process ", getpid(),
         " has closed the descriptor of anyccl's shared memory; close unknown descriptors only before creating a "
         "communicator");
  }
  return fd;
}

uint64_t Arena::token() const { return header().token; }

std::optional<pid_t> Arena::pid_of(uint32_t process) const {
  if (process == process_) return getpid();
  const int fd = file_.get();
  const std::optional<pid_t> pid = fd >= 0 ? pid_if_alive(fd, process) : 0;
  const Process* const entry = pid == 0 ? entry_of(process) : nullptr;
  if (entry == nullptr) return pid;
  return (fd >= 0 ? is_exiting(entry->id.load()) : has_ended(entry->id.load())) ? std::nullopt : pid;
}

std::shared_ptr<Mapping> Arena::allocate(size_t bytes) {
  const std::optional<Extent> extent = allocator_.allocate(bytes);
  if (!extent) fail_on_full_file(bytes, capacity_);
  try {
    return map(*extent);
  } catch (...) {
    allocator_.release(*extent);
    throw;
  }
}

void Arena::release(const Mapping& mapping) noexcept {
  if (owner_.forked_since()) return;
  // The kernel does not remove pages that the program has locked, and some sandboxes remove none.
  if (madvise(mapping.data(), mapping.extent().bytes, MADV_REMOVE) != 0)
    std::memset(mapping.data(), 0, mapping.extent().bytes);
  allocator_.release(mapping.extent());
  header().releases.fetch_add(1);
}

void Arena::release_from_program(const Mapping& mapping, uint64_t forks_before) noexcept {
  if (forks() == forks_before) return release(mapping);
  if (!owner_.forked_since()) madvise(mapping.data(), mapping.extent().bytes, MADV_REMOVE);
}

void Arena::drop_reference(const Mapping& mapping) noexcept {
  if (reinterpret_cast<std::atomic<uint32_t>*>(mapping.data())->fetch_sub(1) == 1) release(mapping);
}

std::shared_ptr<Mapping> Arena::map(Extent extent) {
  unmap_released();
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return std::make_shared<Mapping>(fd(), extent, true);
  std::shared_ptr<Mapping> mapping = by_extent_[extent].lock();
  if (mapping) return mapping;
  if (by_extent_.size() > next_sweep_) {
    drop_expired(by_extent_);
    drop_expired(by_address_);
    next_sweep_ = 2 * by_extent_.size() + 64;
  }
  mapping = std::make_shared<Mapping>(fd(), extent, true);
  by_extent_[extent] = mapping;
  const auto first = reinterpret_cast<uintptr_t>(mapping->data());
  by_address_.erase(by_address_.lower_bound(first), by_address_.lower_bound(first + extent.bytes));
  by_address_[first] = mapping;
  lowest_address_.store(by_address_.begin()->first);
  return mapping;
}

std::shared_ptr<Mapping> Arena::find(const void* address, size_t bytes) const {
  const auto first = reinterpret_cast<uintptr_t>(address);
  // Small buffers from malloc lie below all mappings, and the lock would show in the time of their calls.
  if (first < lowest_address_.load()) return nullptr;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return nullptr;
  auto entry = by_address_.upper_bound(first);
  if (entry == by_address_.begin()) return nullptr;
  --entry;
  std::shared_ptr<Mapping> mapping = entry->second.lock();
  return mapping && first + bytes <= entry->first + mapping->extent().bytes ? mapping : nullptr;
}

std::shared_ptr<Mapping> Arena::map_peer_buffer(Extent extent) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return std::make_shared<Mapping>(fd(), extent, false);
  if (const auto known = peer_buffers_.find(extent); known != peer_buffers_.end()) return known->second;
  if (peer_buffers_.size() >= kMostPeerBuffers) peer_buffers_.clear();
  return peer_buffers_.emplace(extent, std::make_shared<Mapping>(fd(), extent, false)).first->second;
}

void Arena::sweep_peer_buffers() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  releases_seen_.store(header().releases.load());
  std::erase_if(peer_buffers_, [&](const auto& entry) { return !allocator_.is_allocated(entry.first); });
}

}  // namespace anyccl::runtime
