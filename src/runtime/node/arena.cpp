#include "runtime/node/arena.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <atomic>

#include "base/align.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "runtime/core/failure.hpp"

namespace anyccl::runtime {
namespace {

constexpr uint64_t kGranule = 65536;  // This is a multiple of every page size in use.
constexpr uint64_t kCapacity = uint64_t{1} << 60;

std::map<uint64_t, std::weak_ptr<Arena>>& attached_arenas() {
  static auto* const arenas = new std::map<uint64_t, std::weak_ptr<Arena>>;
  return *arenas;
}

template <class Map>
void drop_expired(Map& map) {
  std::erase_if(map, [](const auto& entry) { return entry.second.expired(); });
}

struct flock lock_on(uint32_t process) {
  struct flock lock = {};
  lock.l_type = F_WRLCK;
  lock.l_whence = SEEK_SET;
  lock.l_start = process;
  lock.l_len = 1;
  return lock;
}

[[noreturn]] void fail_on_file_limit(uint64_t capacity) {
  fail(ANYCCL_OUT_OF_MEMORY, "shared memory has reached the file size limit of ", capacity,
       " bytes; raise it with `ulimit -f unlimited`");
}

}  // namespace

void check_fits_in_memory(size_t bytes) {
  struct sysinfo memory = {};
  if (sysinfo(&memory) == 0 && bytes / memory.mem_unit > memory.totalram + memory.totalswap) {
    fail(ANYCCL_OUT_OF_MEMORY, "cannot allocate ", bytes, " bytes: that is more memory than this host has");
  }
}

struct Arena::Header {
  uint64_t token;
  uint64_t capacity;
  std::atomic<uint64_t> used;
  std::atomic<uint32_t> processes;
};

Mapping::Mapping(int fd, Extent extent, bool writable) : extent_(extent) {
  void* data = mmap(nullptr, extent.bytes, writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, fd,
                    static_cast<off_t>(extent.offset));
  if (data == MAP_FAILED) base::throw_errno("cannot map ", extent.bytes, " bytes of shared memory");
  data_ = static_cast<std::byte*>(data);
}

Mapping::~Mapping() { munmap(data_, extent_.bytes); }

Arena::Arena(base::Descriptor file)
    : file_(std::move(file)), header_(fd(), {0, kGranule}, true), process_(header().processes.fetch_add(1)) {
  struct flock lock = lock_on(process_);
  if (fcntl(fd(), F_SETLK, &lock) != 0) base::throw_errno("cannot lock shared memory");
}

std::shared_ptr<Arena> Arena::create() {
  base::Descriptor file(memfd_create(kArenaName, MFD_CLOEXEC));
  if (!file) base::throw_errno("cannot create shared memory");
  // Growing a file past this limit would raise SIGXFSZ.
  rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_FSIZE, &limit);
  const uint64_t capacity = std::min<uint64_t>(kCapacity, limit.rlim_cur);
  if (capacity < kGranule) fail_on_file_limit(capacity);
  if (ftruncate(file.get(), static_cast<off_t>(capacity)) != 0) base::throw_errno("cannot size shared memory");
  fchmod(file.get(), S_IRUSR | S_IWUSR);

  const uint64_t token = base::random_token();
  std::shared_ptr<Arena> arena = attach(token, [&] { return std::move(file); });
  arena->header().token = token;
  arena->header().capacity = capacity;
  arena->header().used = kGranule;
  return arena;
}

std::shared_ptr<Arena> Arena::attach(uint64_t token, const std::function<base::Descriptor()>& receive) {
  const std::lock_guard lock(base::process_mutex());
  drop_expired(attached_arenas());
  std::shared_ptr<Arena> arena = attached_arenas()[token].lock();
  if (!arena || arena->owner_.forked_since()) attached_arenas()[token] = arena = std::make_shared<Arena>(receive());
  return arena;
}

Arena::Header& Arena::header() const { return *reinterpret_cast<Header*>(header_.data()); }

uint64_t Arena::token() const { return header().token; }

std::optional<pid_t> Arena::pid_of(uint32_t process) const {
  return process == process_ ? getpid() : holder_of_lock(fd(), process);
}

std::optional<pid_t> holder_of_lock(int fd, uint32_t process) {
  struct flock lock = lock_on(process);
  // If the kernel does not answer, the process must not be taken for dead.
  if (fcntl(fd, F_GETLK, &lock) != 0) return 0;
  if (lock.l_type == F_UNLCK) return std::nullopt;
  return std::max(lock.l_pid, 0);
}

Extent Arena::allocate(size_t bytes) {
  const uint64_t capacity = header().capacity;
  if (bytes > capacity) fail_on_file_limit(capacity);
  const uint64_t rounded = base::round_up(std::max<size_t>(bytes, 1), kGranule);
  const uint64_t offset = header().used.fetch_add(rounded);
  if (offset + rounded > capacity) fail_on_file_limit(capacity);
  return {offset, rounded};
}

void Arena::release(Extent extent) noexcept {
  if (owner_.forked_since()) return;
  fallocate(fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(extent.offset),
            static_cast<off_t>(extent.bytes));
}

std::shared_ptr<Mapping> Arena::map(Extent extent) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Mapping> mapping = by_offset_[extent.offset].lock();
  if (mapping) return mapping;
  if (by_offset_.size() > next_sweep_) {
    drop_expired(by_offset_);
    drop_expired(by_address_);
    next_sweep_ = 2 * by_offset_.size() + 64;
  }
  mapping = std::make_shared<Mapping>(fd(), extent, true);
  by_offset_[extent.offset] = mapping;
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
  const std::lock_guard lock(mutex_);
  auto entry = by_address_.upper_bound(first);
  if (entry == by_address_.begin()) return nullptr;
  --entry;
  std::shared_ptr<Mapping> mapping = entry->second.lock();
  return mapping && first + bytes <= entry->first + mapping->extent().bytes ? mapping : nullptr;
}

}  // namespace anyccl::runtime
