// How the processes of an arena see which of them are alive.
//
// Each process locks two bytes of the arena's file. The kernel drops a lock when its process ends, even before that is
// reaped, and locks work across pid namespaces. A process is alive as long as it holds either lock.
//
// The first is a lock of an open file description. The process opens the file anew, takes the lock, maps one page, and
// closes the descriptor. Only that mapping now keeps the description open, and a forked child does not inherit it. So
// nothing that the program does with descriptors can drop the lock, and no child can keep it.
//
// The second is a POSIX record lock, which closing any descriptor of the file drops. It is there because only such a
// lock tells its holder's pid, and because the first cannot be taken where /proc is missing.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

#include "base/fork.hpp"

namespace anyccl::runtime {

class LivenessLock {
 public:
  // The caller holds base::process_mutex(), so that no child is forked while the new descriptor is open.
  LivenessLock(int fd, uint32_t process);
  LivenessLock(const LivenessLock&) = delete;
  LivenessLock& operator=(const LivenessLock&) = delete;
  ~LivenessLock();

  // The file's first page. No other process has it at this address, not even a forked child.
  const void* page() const { return page_; }

 private:
  base::ProcessMark owner_;
  void* page_;
};

// Returns nothing once that process is gone, and otherwise its pid. The pid is 0 if it cannot be told, as for a process
// in a pid namespace that this one cannot see.
std::optional<pid_t> pid_if_alive(int fd, uint32_t process);

// A process that has closed its descriptor of the file cannot see the locks, and has to go by pids.
struct alignas(8) ProcessId {
  int32_t pid;
  uint32_t pid_namespace;  // This is 0 if it cannot be told.
};

ProcessId own_process_id();
// Whether that process has certainly ended. One in another pid namespace, or whose pid is in use again, seems alive.
bool has_ended(ProcessId process);
// Whether that process has begun to end. The kernel drops the record lock at once, but the other only after it has
// closed all other files, and a GPU's can take over a second.
bool is_exiting(ProcessId process);

}  // namespace anyccl::runtime
