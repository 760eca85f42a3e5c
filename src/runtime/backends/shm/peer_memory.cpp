#include "runtime/backends/shm/peer_memory.hpp"

#include <sys/uio.h>

#include <thread>

namespace anyccl::runtime::shm {
namespace {

// A mapping of a freed buffer costs only address space, so they are dropped in bulk.
constexpr size_t kMostMappings = 2048;

}  // namespace

PeerMemory::PeerMemory(Team& team) : team_(team), pids_(team.size()) {
  team.peers().for_each([&](size_t member) { one_process_ &= team.shares_process(member); });
}

Locator PeerMemory::locate(const void* buffer, size_t bytes) const {
  Locator locator;
  locator.address = reinterpret_cast<uintptr_t>(buffer);
  if (one_process_) return locator;
  if (const std::shared_ptr<Mapping> mapping = team_.arena()->find(buffer, bytes)) {
    locator.extent = mapping->extent();
    locator.offset = locator.address - reinterpret_cast<uintptr_t>(mapping->data());
  }
  return locator;
}

PeerMemory::View PeerMemory::view(size_t member, const Locator& theirs) {
  if (team_.shares_process(member))
    return {reinterpret_cast<const std::byte*>(theirs.address), theirs.address, nullptr};
  if (theirs.extent.bytes == 0) return {nullptr, theirs.address, nullptr};
  if (mappings_.size() >= kMostMappings) mappings_.clear();
  std::shared_ptr<Mapping>& mapping = mappings_[theirs.extent.offset];
  if (!mapping) mapping = std::make_shared<Mapping>(team_.arena()->fd(), theirs.extent, false);
  return {mapping->data() + theirs.offset, theirs.address, mapping};
}

bool PeerMemory::copy_through_kernel(size_t member, void* to, uint64_t address, size_t bytes) {
  // The lock gives the pid as this process's namespace knows it, which the peer's own getpid() may not.
  if (pids_[member] == 0) pids_[member] = team_.arena()->pid_of(team_.member(member).process).value_or(0);
  const iovec local = {to, bytes};
  const iovec remote = {reinterpret_cast<void*>(address), bytes};
  return pids_[member] != 0 && process_vm_readv(pids_[member], &local, 1, &remote, 1, 0) == static_cast<ssize_t>(bytes);
}

PeerMemory::Borrow::Borrow(const PeerMemory& memory) : flag_(memory.team_.member(memory.team_.me()).borrowing) {
  flag_.store(1);
  if (memory.team_.faulted()) {
    flag_.store(0);
    memory.team_.throw_fault();
  }
}

void PeerMemory::recall() const noexcept {
  team_.peers().for_each([&](size_t member) {
    while (team_.shares_process(member) && team_.member(member).borrowing.load() != 0) std::this_thread::yield();
  });
}

}  // namespace anyccl::runtime::shm
