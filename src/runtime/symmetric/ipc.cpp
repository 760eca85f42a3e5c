// The `ipc` provider: the driver's own memory. Threads pass pointers, and processes the driver's handles.
#include <algorithm>
#include <map>

#include "runtime/gpu/peer_access.hpp"
#include "runtime/symmetric/common_memory.hpp"
#include "runtime/symmetric/region.hpp"

namespace anyccl::runtime {
namespace {

// The last rank of its process to let go frees it.
class Allocation {
 public:
  Allocation(Gpu& gpu, size_t bytes) : gpu_(gpu), data_(static_cast<char*>(allocate_for_peers(gpu, bytes))) {}
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation() { gpu_.free(data_); }

  Gpu& gpu() const { return gpu_; }
  char* data() const { return data_; }

  static void publish(const std::shared_ptr<Allocation>& allocation) {
    const std::lock_guard lock(base::process_mutex());
    std::erase_if(published(), [](const auto& entry) { return entry.second.expired(); });
    published()[allocation->data_] = allocation;
  }
  static std::shared_ptr<Allocation> find(char* data) {
    const std::lock_guard lock(base::process_mutex());
    return published()[data].lock();
  }

 private:
  static std::map<char*, std::weak_ptr<Allocation>>& published() {
    static auto* const allocations = new std::map<char*, std::weak_ptr<Allocation>>;
    return *allocations;
  }

  Gpu& gpu_;
  char* data_;
};

class IpcRegion final : public Region {
 public:
  IpcRegion(Agreement& agreement, Gpu& gpu)
      : gpu_(gpu), ledger_(agreement.team(), agreement.activity(), sizeof(Importers)), me_(agreement.me()) {}
  IpcRegion(const IpcRegion&) = delete;
  IpcRegion& operator=(const IpcRegion&) = delete;
  ~IpcRegion() override { close_imports(); }

  void share(Agreement& agreement, size_t size) {
    const Team& team = agreement.team();
    bool has_other_processes = false;
    team.peers().for_each([&](size_t member) { has_other_processes |= !team.shares_process(member); });
    const std::vector<Offer> offers = agreement.gather([&] {
      Allocation::publish(held_.emplace_back(std::make_shared<Allocation>(gpu_, size)));
      base = held_[0]->data();
      bytes = size;
      return Offer{base, has_other_processes ? export_memory(gpu_, base) : IpcHandle{}};
    });
    agreement.together([&] {
      if (has_other_processes) importers()[me_].store(1 + team.arena()->process());
      for (size_t member = 0; member < offers.size(); ++member)
        peers.push_back(team.shares_process(member) ? borrow(offers[member]) : import(offers[member]));
    });
  }

  // Everybody closes its own imports first, so nobody waits in a circle.
  bool is_needed_elsewhere() override {
    close_imports();
    return std::ranges::any_of(importers(), [&](const std::atomic<uint32_t>& entry) {
      const uint32_t process = entry.load();
      return process != 0 && process - 1 != ledger_.arena().process() && ledger_.arena().pid_of(process - 1);
    });
  }

 private:
  struct Offer {
    char* address;
    IpcHandle handle;
  };
  // For each member: 1 + its process while it has others' memory mapped.
  using Importers = std::array<std::atomic<uint32_t>, kMaxMembers>;

  Importers& importers() const { return *reinterpret_cast<Importers*>(ledger_.data()); }

  char* borrow(const Offer& offer) {
    const std::shared_ptr<Allocation> allocation = Allocation::find(offer.address);
    if (!allocation) fail(ANYCCL_PEER_LOST, "a rank of this process has given up its memory");
    enable_peer_access(gpu_, allocation->gpu());
    return held_.emplace_back(allocation)->data();
  }

  char* import(const Offer& offer) {
    return static_cast<char*>(imports_.emplace_back(import_memory(gpu_, offer.handle)));
  }

  void close_imports() {
    for (void* memory : std::exchange(imports_, {})) close_import(gpu_, memory);
    importers()[me_].store(0);
  }

  Gpu& gpu_;
  CommonMemory ledger_;
  size_t me_;
  std::vector<std::shared_ptr<Allocation>> held_;
  std::vector<void*> imports_;
};

}  // namespace

std::shared_ptr<Region> share_by_ipc(Agreement& agreement, Gpu& gpu, size_t bytes) {
  auto region = std::make_shared<IpcRegion>(agreement, gpu);
  try {
    region->share(agreement, bytes);
  } catch (...) {
    release_region(std::move(region), !agreement.team().faulted());
    throw;
  }
  return region;
}

}  // namespace anyccl::runtime
