#include "runtime/node/liveness.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>

#include "base/error.hpp"

namespace anyccl::runtime {
namespace {

constexpr size_t kLockPageBytes = 4096;

enum LockByte : off_t { kDescriptionLock, kRecordLock };

struct flock lock_on(uint32_t process, LockByte byte, short type) {
  struct flock lock = {};
  lock.l_type = type;
  lock.l_whence = SEEK_SET;
  lock.l_start = 2 * off_t{process} + byte;
  lock.l_len = 1;
  return lock;
}

void* map_locked_page(int fd, uint32_t process) {
  const base::Descriptor own(open(base::concat("/proc/self/fd/", fd).c_str(), O_RDONLY | O_CLOEXEC));
  struct flock lock = lock_on(process, kDescriptionLock, F_RDLCK);
  if (own) fcntl(own.get(), F_OFD_SETLK, &lock);
  void* const page = mmap(nullptr, kLockPageBytes, PROT_READ, MAP_SHARED, own ? own.get() : fd, 0);
  if (page == MAP_FAILED) base::throw_errno("cannot map shared memory");
  madvise(page, kLockPageBytes, MADV_DONTFORK);
  return page;
}

}  // namespace

LivenessLock::LivenessLock(int fd, uint32_t process) : page_(map_locked_page(fd, process)) {
  struct flock lock = lock_on(process, kRecordLock, F_WRLCK);
  if (fcntl(fd, F_SETLK, &lock) == 0) return;
  munmap(page_, kLockPageBytes);
  base::throw_errno("cannot lock shared memory");
}

LivenessLock::~LivenessLock() {
  if (!owner_.forked_since()) munmap(page_, kLockPageBytes);
}

std::optional<pid_t> pid_if_alive(int fd, uint32_t process) {
  for (const LockByte byte : {kRecordLock, kDescriptionLock}) {
    struct flock lock = lock_on(process, byte, F_WRLCK);
    // If the kernel does not answer, the process must not be taken for dead.
    if (fcntl(fd, F_GETLK, &lock) != 0) return 0;
    if (lock.l_type != F_UNLCK) return byte == kRecordLock ? std::max(lock.l_pid, 0) : 0;
  }
  return std::nullopt;
}

ProcessId own_process_id() {
  struct stat pid_namespace = {};
  stat("/proc/self/ns/pid", &pid_namespace);
  return {getpid(), static_cast<uint32_t>(pid_namespace.st_ino)};
}

bool has_ended(ProcessId process) {
  if (process.pid_namespace == 0 || process.pid_namespace != own_process_id().pid_namespace) return false;
#ifdef SYS_pidfd_open
  // Unlike a signal, this also tells of a process that has not been reaped yet.
  if (const base::Descriptor handle(static_cast<int>(syscall(SYS_pidfd_open, process.pid, 0))); handle) {
    pollfd ended = {handle.get(), POLLIN, 0};
    return poll(&ended, 1, 0) > 0 && (ended.revents & POLLIN) != 0;
  }
#endif
  return kill(process.pid, 0) != 0 && errno == ESRCH;
}

}  // namespace anyccl::runtime
