#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "base/fork.hpp"
#include "base/kept_descriptor.hpp"
#include "base/mutexes.hpp"
#include "runtime/node/extent_allocator.hpp"
#include "runtime/node/liveness.hpp"

namespace anyccl::runtime {

inline constexpr const char* kArenaName = "anyccl";

class Mapping {
 public:
  Mapping(int fd, Extent extent, bool writable);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::byte* data() const { return data_; }
  Extent extent() const { return extent_; }

 private:
  std::byte* data_;
  Extent extent_;
};

// Throws unless the host has that much memory. The kernel does not count shared pages until they are touched, and would
// then kill the process.
void check_fits_in_memory(size_t bytes);

// One sparse file without a name, which holds all shared memory of a communicator and of those split from it. The
// kernel frees it when its last user is gone, however that process ends. A process has only one Arena for each file.
class Arena {
 public:
  static std::shared_ptr<Arena> create();
  // Returns this process's Arena for that token. If there is none yet, it calls `receive`, which must not block.
  static std::shared_ptr<Arena> attach(uint64_t token, const std::function<base::Descriptor()>& receive);

  explicit Arena(base::Descriptor file);

  // Throws if the program has closed the descriptor.
  int fd() const;
  uint64_t token() const;

  // This process's number within the arena.
  uint32_t process() const { return process_; }
  // Does what pid_if_alive does, as far as it can even if the program has closed the descriptor.
  std::optional<pid_t> pid_of(uint32_t process) const;
  // Whether that process has ended, or is ending, by exit(0) or by returning 0 from main.
  bool has_exited_normally(uint32_t process) const;
  // This address holds the token in this process and in no other, so reading it shows that a pid still belongs to us.
  uint64_t token_address() const { return reinterpret_cast<uintptr_t>(liveness_.page()); }

  // Returns zeroed memory.
  std::shared_ptr<Mapping> allocate(size_t bytes);
  // Returns the pages to the system, and their place in the file to the allocator. A forked child's call is ignored.
  void release(const Mapping& mapping) noexcept;
  // How often the processes of this arena have forked.
  uint64_t forks() const { return header().forks.load(); }
  // Releases memory that the program was given when forks() was `forks_before`. A child that has been forked since may
  // still write to it, so its place in the file is then never used again.
  void release_from_program(const Mapping& mapping, uint64_t forks_before) noexcept;
  // For an extent that begins with an atomic 32-bit count of references. It releases the extent with the last one.
  void drop_reference(const Mapping& mapping) noexcept;
  // Threads get the same mapping, which saves address space and lets race detectors see their synchronisation.
  std::shared_ptr<Mapping> map(Extent extent);
  // Returns this process's mapping that holds the whole range, or null.
  std::shared_ptr<Mapping> find(const void* address, size_t bytes) const;

  // Maps a buffer of another process for reading. The mapping is kept for later calls, until that process has released
  // the buffer and this one calls unmap_released().
  std::shared_ptr<Mapping> map_peer_buffer(Extent extent);
  void unmap_released() {
    if (header().releases.load(std::memory_order_relaxed) != releases_seen_.load(std::memory_order_relaxed))
      sweep_peer_buffers();
  }

 private:
  struct Process {
    std::atomic<ProcessId> id;
    std::atomic<bool> exited_normally;
  };

  // The allocator's state follows this.
  struct Header {
    uint64_t token;
    std::atomic<uint64_t> releases;
    std::atomic<uint64_t> forks;
    std::atomic<uint32_t> process_count;
    std::array<Process, 1024> processes;
  };

  static uint64_t header_bytes(uint64_t capacity);
  static void note_exit(int status, void* /*unused*/);
  static void note_fork();
  template <class Visitor>
  static void for_each_own(Visitor visit);
  // Returns null for a process that the header has no room for.
  Process* entry_of(uint32_t process) const;
  Header& header() const { return *reinterpret_cast<Header*>(header_.data()); }
  void sweep_peer_buffers();

  base::KeptDescriptor file_;
  base::ProcessMark owner_;
  uint64_t capacity_;
  Mapping header_;
  ExtentAllocator allocator_;
  uint32_t process_;
  LivenessLock liveness_;

  // The tables below only save work, so a signal handler that cannot have them maps what it needs anew.
  mutable base::SkippableMutex mutex_{std::chrono::milliseconds(500)};
  std::map<Extent, std::weak_ptr<Mapping>> by_extent_;
  std::map<uintptr_t, std::weak_ptr<Mapping>> by_address_;
  std::atomic<uintptr_t> lowest_address_ = UINTPTR_MAX;
  size_t next_sweep_ = 0;
  std::map<Extent, std::shared_ptr<Mapping>> peer_buffers_;
  std::atomic<uint64_t> releases_seen_ = 0;
};

}  // namespace anyccl::runtime
