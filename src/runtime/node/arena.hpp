#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "base/descriptor.hpp"
#include "base/fork.hpp"

namespace anyccl::runtime {

inline constexpr const char* kArenaName = "anyccl";

// A range of an arena's file. Offsets are never reused, so an offset identifies its extent for ever.
struct Extent {
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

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

// Does what Arena::pid_of does, for a descriptor of an arena that this process has not joined.
std::optional<pid_t> holder_of_lock(int fd, uint32_t process);

// One sparse file without a name, which holds all shared memory of a communicator and of those split from it. The
// kernel frees it when its last user is gone, however that process ends.
//
// Each process shows that it is alive by holding a POSIX record lock on one byte of the file. Such a lock ends with the
// process, a forked child does not inherit it, and it works across pid namespaces. Closing any descriptor of the file
// would drop the lock, so a process has only one Arena for each file.
class Arena {
 public:
  static std::shared_ptr<Arena> create();
  // Returns this process's Arena for that token. If there is none yet, it calls `receive`, which must not block.
  static std::shared_ptr<Arena> attach(uint64_t token, const std::function<base::Descriptor()>& receive);

  explicit Arena(base::Descriptor file);

  int fd() const { return file_.get(); }
  uint64_t token() const;

  // This process's number within the arena.
  uint32_t process() const { return process_; }
  // Returns nothing once that process is gone, and 0 if it lives in a pid namespace that this one cannot see.
  std::optional<pid_t> pid_of(uint32_t process) const;

  Extent allocate(size_t bytes);
  // Returns the pages to the system. A forked child's call is ignored.
  void release(Extent extent) noexcept;
  // Threads get the same mapping, which saves address space and lets race detectors see their synchronisation.
  std::shared_ptr<Mapping> map(Extent extent);
  // Returns this process's mapping that holds the whole range, or null.
  std::shared_ptr<Mapping> find(const void* address, size_t bytes) const;

 private:
  struct Header;
  Header& header() const;

  base::Descriptor file_;
  base::ProcessMark owner_;
  Mapping header_;
  uint32_t process_;
  mutable std::mutex mutex_;
  std::map<uint64_t, std::weak_ptr<Mapping>> by_offset_;
  std::map<uintptr_t, std::weak_ptr<Mapping>> by_address_;
  std::atomic<uintptr_t> lowest_address_ = UINTPTR_MAX;
  size_t next_sweep_ = 0;
};

}  // namespace anyccl::runtime
