#include "runtime/backends/shm/peer_memory.hpp"

#include <sys/uio.h>

#include <array>
#include <thread>

namespace anyccl::runtime::shm {

PeerMemory::PeerMemory(NodeGroup& node) : node_(node), one_process_(node.is_one_process()), pids_(node.size()) {}

BufferLocation PeerMemory::locate(const void* buffer, size_t bytes) const {
  BufferLocation location;
  location.address = reinterpret_cast<uintptr_t>(buffer);
  if (one_process_) return location;
  if (const std::shared_ptr<Mapping> mapping = node_.arena()->find(buffer, bytes)) {
    location.extent = mapping->extent();
    location.offset = location.address - reinterpret_cast<uintptr_t>(mapping->data());
  }
  return location;
}

PeerMemory::View PeerMemory::view(size_t member, const BufferLocation& theirs) {
  if (node_.shares_process(member))
    return {reinterpret_cast<const std::byte*>(theirs.address), theirs.address, nullptr};
  if (theirs.extent.bytes == 0) return {nullptr, theirs.address, nullptr, pid_of(member)};
  std::shared_ptr<Mapping> mapping = node_.arena()->map_peer_buffer(theirs.extent);
  const std::byte* const loadable = mapping->data() + theirs.offset;
  return {loadable, theirs.address, std::move(mapping)};
}

pid_t PeerMemory::pid_of(size_t member) {
  // The lock gives the peer's pid in this process's namespace, which may differ from the peer's own getpid().
  if (pids_[member] == 0) pids_[member] = node_.arena()->pid_of(node_.member(member).process).value_or(0);
  return pids_[member];
}

bool PeerMemory::copy_through_kernel(const View& view, size_t offset, void* to, size_t bytes) {
  const iovec local = {to, bytes};
  const iovec remote = {reinterpret_cast<void*>(view.address + offset), bytes};
  return view.pid != 0 && process_vm_readv(view.pid, &local, 1, &remote, 1, 0) == static_cast<ssize_t>(bytes);
}

bool PeerMemory::copy_and_identify(size_t member, const View& view, size_t offset, void* to, size_t bytes) const {
  // One system call reads all its ranges from the same process.
  uint64_t token = 0;
  const std::array<iovec, 2> local = {{{&token, sizeof token}, {to, bytes}}};
  const std::array<iovec, 2> remote = {{{reinterpret_cast<void*>(node_.member(member).token_address), sizeof token},
                                        {reinterpret_cast<void*>(view.address + offset), bytes}}};
  return view.pid != 0 &&
         process_vm_readv(view.pid, local.data(), 2, remote.data(), 2, 0) ==
             static_cast<ssize_t>(sizeof token + bytes) &&
         token == node_.arena()->token();
}

PeerMemory::ReadGuard::ReadGuard(const PeerMemory& memory)
    : flag_(memory.node_.member(memory.node_.me()).reading_peer) {
  flag_.store(1);
  if (memory.node_.faulted()) {
    flag_.store(0);
    memory.node_.throw_fault();
  }
}

void PeerMemory::wait_for_readers() const noexcept {
  node_.peers().for_each([&](size_t member) {
    while (node_.shares_process(member) && node_.member(member).reading_peer.load() != 0) std::this_thread::yield();
  });
}

}  // namespace anyccl::runtime::shm
