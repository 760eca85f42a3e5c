#pragma once

#include <unordered_map>
#include <vector>

#include "runtime/team/team.hpp"

namespace anyccl::runtime::shm {

// Tells peers where a buffer lies.
struct Locator {
  uint64_t address = 0;  // In its owner's process.
  Extent extent;         // The part of the arena that holds it; empty for ordinary memory.
  uint64_t offset = 0;   // Within that extent.
};

// Reads the buffers of other ranks in place. Nothing here writes to one: a rank that has given up a call owns its
// buffers again, whatever a late peer does.
class PeerMemory {
 public:
  explicit PeerMemory(Team& team);

  Locator locate(const void* buffer, size_t bytes) const;
  bool loadable_by(size_t member, const Locator& mine) const {
    return mine.extent.bytes != 0 || team_.shares_process(member);
  }
  bool loadable_by_all(const Locator& mine) const { return mine.extent.bytes != 0 || one_process_; }

  // A peer's buffer, as far as this process can reach it.
  struct View {
    const std::byte* loadable = nullptr;
    uint64_t address = 0;
    std::shared_ptr<Mapping> keep_mapped;
  };
  View view(size_t member, const Locator& theirs);

  // Has the kernel copy from a peer. False if it refuses, as it does under Yama or in many containers.
  bool copy_through_kernel(size_t member, void* to, uint64_t address, size_t bytes);

  // Held while reading through a view: a thread's buffer may be freed as soon as its call has failed.
  class Borrow {
   public:
    explicit Borrow(const PeerMemory& memory);
    Borrow(const Borrow&) = delete;
    Borrow& operator=(const Borrow&) = delete;
    ~Borrow() { flag_.store(0, std::memory_order_release); }

   private:
    std::atomic<uint32_t>& flag_;
  };
  // Call it after reading a peer's buffer. Throws if the owner may have given up and changed it meanwhile.
  void confirm_reads() const {
    std::atomic_thread_fence(std::memory_order_acquire);
    team_.throw_if_faulted();
  }
  // After a fault: returns once no other thread holds a Borrow.
  void recall() const noexcept;

 private:
  Team& team_;
  bool one_process_ = true;
  std::vector<pid_t> pids_;
  std::unordered_map<uint64_t, std::shared_ptr<Mapping>> mappings_;
};

}  // namespace anyccl::runtime::shm
