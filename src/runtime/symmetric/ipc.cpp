// The `ipc` provider uses the driver's own memory. Ranks that are threads exchange pointers to it, and ranks that are
// processes exchange the driver's IPC handles.
#include <algorithm>
#include <map>

#include "runtime/gpu/peer_access.hpp"
#include "runtime/symmetric/node_memory.hpp"
#include "runtime/symmetric/region.hpp"

namespace anyccl::runtime {
namespace {

// One rank's memory. It is freed when the last rank of its process lets go of it.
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
      : gpu_(gpu), importers_(agreement.node(), agreement.activity(), sizeof(Importers)), me_(agreement.me()) {}
  IpcRegion(const IpcRegion&) = delete;
  IpcRegion& operator=(const IpcRegion&) = delete;
  ~IpcRegion() override { close_imports(); }

  void share(Agreement& agreement, size_t size) {
    const NodeGroup& node = agreement.node();
    const bool has_other_processes = !node.is_one_process();
    const std::vector<Export> exports = agreement.gather([&] {
      Allocation::publish(held_.emplace_back(std::make_shared<Allocation>(gpu_, size)));
      base = held_[0]->data();
      bytes = size;
      return Export{base, has_other_processes ? export_memory(gpu_, base) : IpcHandle{}};
    });
    agreement.run_on_all([&] {
      if (has_other_processes) importers()[me_].store(1 + node.arena()->process());
      for (size_t member = 0; member < exports.size(); ++member)
        peers.push_back(node.shares_process(member) ? share_within_process(exports[member]) : import(exports[member]));
    });
  }

  // Each rank closes its own imports before it asks, so ranks cannot wait for each other in a circle.
  bool is_needed_elsewhere() override {
    close_imports();
    return std::ranges::any_of(importers(), [&](const std::atomic<uint32_t>& entry) {
      const uint32_t process = entry.load();
      return process != 0 && process - 1 != importers_.arena().process() && importers_.arena().pid_of(process - 1);
    });
  }

 private:
  struct Export {
    char* address;
    IpcHandle handle;
  };
  // While a member has other processes' memory mapped, its entry is one more than the number of its process. Otherwise
  // it is 0.
  using Importers = std::array<std::atomic<uint32_t>, kMaxMembers>;

  Importers& importers() const { return *reinterpret_cast<Importers*>(importers_.data()); }

  char* share_within_process(const Export& theirs) {
    const std::shared_ptr<Allocation> allocation = Allocation::find(theirs.address);
    if (!allocation) fail(ANYCCL_PEER_LOST, "a rank of this process has given up its memory");
    enable_peer_access(gpu_, allocation->gpu());
    return held_.emplace_back(allocation)->data();
  }

  char* import(const Export& theirs) {
    return static_cast<char*>(imports_.emplace_back(import_memory(gpu_, theirs.handle)));
  }

  void close_imports() {
    for (void* memory : std::exchange(imports_, {})) close_import(gpu_, memory);
    importers()[me_].store(0);
  }

  Gpu& gpu_;
  NodeMemory importers_;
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
    release_region(std::move(region), !agreement.node().faulted());
    throw;
  }
  return region;
}

}  // namespace anyccl::runtime
