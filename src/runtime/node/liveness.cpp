#include "runtime/node/liveness.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/text.hpp"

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

bool is_visible(ProcessId process) {
  return process.pid_namespace != 0 && process.pid_namespace == own_process_id().pid_namespace;
}

// The flags are the seventh field after the thread's name, which may itself hold spaces.
bool has_exiting_flag(const std::string& status) {
  constexpr unsigned long kExiting = 4;
  const std::vector<std::string> fields = base::split(status.substr(status.rfind(')') + 1), ' ');
  return fields.size() > 7 && (base::parse_number<unsigned long>(fields[7]).value_or(0) & kExiting) != 0;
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

bool is_exiting(ProcessId process) {
  if (!is_visible(process)) return false;
  // The first thread may have ended alone, so all of them count.
  bool has_threads = false;
  std::error_code error;
  for (std::filesystem::directory_iterator thread(base::concat("/proc/", process.pid, "/task"), error), end;
       !error && thread != end; thread.increment(error)) {
    const std::optional<std::string> status = base::read_file(thread->path() / "stat");
    if (status && !has_exiting_flag(*status)) return false;
    has_threads |= status.has_value();
  }
  return has_threads && !error;
}

bool has_ended(ProcessId process) {
  if (!is_visible(process)) return false;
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
