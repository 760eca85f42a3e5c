#pragma once

#include <vector>

#include "runtime/node/node_group.hpp"

namespace anyccl::runtime::shm {

// Tells peers where a buffer lies.
struct BufferLocation {
  uint64_t address = 0;  // The address in the process that owns the buffer.
  Extent extent;         // The part of the arena that holds the buffer. It is empty for ordinary memory.
  uint64_t offset = 0;   // The buffer's offset within that extent.
};

// Reads the buffers of other ranks in place. Nothing here writes to one, so a rank that has given up a call owns its
// buffers again, whatever a late peer does.
class PeerMemory {
 public:
  explicit PeerMemory(NodeGroup& node);

  BufferLocation locate(const void* buffer, size_t bytes) const;
  bool loadable_by(size_t member, const BufferLocation& mine) const {
    return mine.extent.bytes != 0 || node_.shares_process(member);
  }
  bool loadable_by_all(const BufferLocation& mine) const { return mine.extent.bytes != 0 || one_process_; }

  // A peer's buffer, as far as this process can reach it.
  struct View {
    const std::byte* loadable = nullptr;
    uint64_t address = 0;
    std::shared_ptr<Mapping> keep_mapped;
    pid_t pid = 0;  // The owner, if the buffer is not loadable.
  };
  View view(size_t member, const BufferLocation& theirs);

  // Asks the kernel to copy from a peer. It returns false if the kernel refuses, as it does under Yama and in many
  // containers. If the peer has died and its pid is in use again, the data is that of another process. So the caller
  // must hear from the peer afterwards, as a collective does in its next round.
  static bool copy_through_kernel(const View& view, size_t offset, void* to, size_t bytes);
  // Does the same for a caller that will not hear from the peer again. It also returns false if the pid is another's.
  bool copy_and_identify(size_t member, const View& view, size_t offset, void* to, size_t bytes) const;

  // A rank holds this while it reads through a view. If the buffer's owner is a thread of the same process, it may free
  // the buffer as soon as its call has failed, and the reader would crash.
  //
  // The reader sets its flag and then looks for a fault. The owner sees or raises the fault, and then looks at the
  // flags in wait_for_readers(). All four accesses are sequentially consistent, so at least one of the two sees the
  // other. If rank 1 sets its flag before rank 0 looks, rank 0 waits until the read is over. If it sets the flag later,
  // it sees the fault and reads nothing.
  class ReadGuard {
   public:
    explicit ReadGuard(const PeerMemory& memory);
    ReadGuard(const ReadGuard&) = delete;
    ReadGuard& operator=(const ReadGuard&) = delete;
    ~ReadGuard() { flag_.store(0, std::memory_order_release); }

   private:
    std::atomic<uint32_t>& flag_;
  };
  // Call this after reading a peer's buffer. It throws if there is a fault, since the owner may then have taken the
  // buffer back and changed it during the read.
  void confirm_reads() const {
    std::atomic_thread_fence(std::memory_order_acquire);
    node_.throw_if_faulted();
  }
  // Call this after a fault. It returns once no other thread of the process holds a ReadGuard.
  void wait_for_readers() const noexcept;

 private:
  pid_t pid_of(size_t member);

  NodeGroup& node_;
  bool one_process_;
  std::vector<pid_t> pids_;
};

}  // namespace anyccl::runtime::shm
