#include "runtime/monitor/fault_spread.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>

#include "runtime/monitor/monitor.hpp"

namespace anyccl::runtime {
namespace {

// Another communicator on the same GPU, and the number of calls that it had queued at some moment.
struct Neighbour {
  std::weak_ptr<Monitor> monitor;
  uint64_t calls;
};

class Monitors {
 public:
  // A forked child gets a list of its own, because its parent's monitors and mutex are of no use to it. No list is ever
  // destroyed, since monitors run until the process ends.
  static Monitors& of_process() {
    static std::atomic<Monitors*> current = nullptr;
    Monitors* known = current.load();
    if (known != nullptr && known->pid_ == getpid()) return *known;
    auto fresh = std::make_unique<Monitors>();
    return current.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
  }

  void add(const std::shared_ptr<Monitor>& monitor) {
    const std::lock_guard lock(mutex_);
    std::erase_if(entries_, [](const Entry& entry) { return entry.monitor.expired(); });
    if (find(*monitor) == nullptr) entries_.push_back({monitor, std::nullopt});
  }

  void note_told() {
    const std::lock_guard lock(mutex_);
    for (Entry& entry : entries_) {
      const std::shared_ptr<Monitor> monitor = entry.when_told ? nullptr : entry.monitor.lock();
      const std::shared_ptr<NodeGroup> node = monitor ? monitor->node() : nullptr;
      if (node && node->faulted()) entry.when_told = present_neighbours(*monitor);
    }
  }

  std::vector<Neighbour> neighbours(const Monitor& monitor) {
    const std::lock_guard lock(mutex_);
    const Entry* const entry = find(monitor);
    if (entry == nullptr) return {};
    return entry->when_told ? *entry->when_told : present_neighbours(monitor);
  }

 private:
  struct Entry {
    std::weak_ptr<Monitor> monitor;
    std::optional<std::vector<Neighbour>> when_told;  // The neighbours when the program learnt of this one's fault.
  };

  const Entry* find(const Monitor& monitor) const {
    const auto found =
        std::ranges::find_if(entries_, [&](const Entry& entry) { return entry.monitor.lock().get() == &monitor; });
    return found != entries_.end() ? &*found : nullptr;
  }

  std::vector<Neighbour> present_neighbours(const Monitor& monitor) const {
    std::vector<Neighbour> found;
    for (const Entry& entry : entries_) {
      const std::shared_ptr<Monitor> other = entry.monitor.lock();
      if (!other || other.get() == &monitor || other->gpu() != monitor.gpu()) continue;
      if (const std::shared_ptr<NodeGroup> node = other->node()) found.push_back({other, node->calls().queued()});
    }
    return found;
  }

  pid_t pid_ = getpid();
  std::mutex mutex_;
  std::vector<Entry> entries_;
};

// The status is that of the cause, so that a program handles both alike. No rank of this communicator is to blame.
Failure inherited_fault(const NodeGroup& node, const Failure& cause) {
  return {cause.status(),
          base::concat("rank ", node.info().rank,
                       " may send on the results of another communicator, which has failed (with its own ranks): ",
                       cause.what())};
}

}  // namespace

// A program makes a communicator after a fault in order to recover from it.
void enrol_monitor(const std::shared_ptr<Monitor>& monitor) {
  note_faults_told();
  Monitors::of_process().add(monitor);
}

void note_faults_told() noexcept {
  try {
    Monitors::of_process().note_told();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): without the note, the fault only spreads further.
  }
}

std::vector<AffectedGroup> spread_fault(const Monitor& failed, const NodeGroup& node) {
  std::vector<AffectedGroup> affected;
  for (const Neighbour& neighbour : Monitors::of_process().neighbours(failed)) {
    const std::shared_ptr<Monitor> monitor = neighbour.monitor.lock();
    const std::shared_ptr<NodeGroup> other = monitor ? monitor->node() : nullptr;
    if (!other) continue;
    const bool was_healthy = !other->faulted();
    if (was_healthy) {
      if (!monitor->may_have_work_among(neighbour.calls)) continue;
      other->raise(inherited_fault(*other, node.fault()));
      monitor->wake();
    }
    affected.push_back({other, was_healthy});
  }
  return affected;
}

}  // namespace anyccl::runtime
