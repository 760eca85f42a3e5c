#include <sched.h>

#include <algorithm>
#include <thread>

#include "base/relax.hpp"
#include "base/stopwatch.hpp"
#include "runtime/node/faults.hpp"
#include "runtime/progress/operation.hpp"

namespace anyccl::runtime {
namespace {

using base::Clock;
using namespace std::chrono_literals;

constexpr unsigned kSpinsPerCheck = 32;  // The loop spins this often between two looks at the clock and the fault flag.
constexpr auto kCheckEvery = 100ms;  // A sleeping rank checks this often for lost peers, the deadline and interrupts.
constexpr auto kLongestPollGap = 2ms;

// The one loop in which a thread waits for peers. It advances all its operations in turn. When none makes progress it
// spins, then yields, and at last sleeps on their doorbell. Lost peers, the deadline and the interrupt hook are checked
// only while it sleeps, so they cost a quick call nothing.
class ProgressLoop {
 public:
  explicit ProgressLoop(std::span<Operation*> operations) : open_(operations) {}

  void run() {
    try {
      while (!open_.empty()) {
        if (!advance()) wait_for_progress();
      }
    } catch (...) {
      give_up();
      throw;
    }
  }

 private:
  bool advance() {
    bool moved = false;
    for (size_t i = 0; i < open_.size();) {
      current_ = open_[i];
      const Progress progress = current_->advance();
      moved |= progress != Progress::none;
      if (progress == Progress::done) {
        open_[i] = open_.back();
        open_ = open_.first(open_.size() - 1);
      } else {
        ++i;
      }
    }
    return moved;
  }

  bool spin() {
    for (unsigned i = 0; i < kSpinsPerCheck; ++i) {
      base::relax_cpu();
      if (advance()) return true;
    }
    return false;
  }

  void wait_for_progress() {
    const WaitStyle style = open_[0]->wait_style();
    const bool spins = style.spin_for > Clock::duration::zero();
    if (spins && !open_[0]->node().oversubscribed() && spin()) return;
    const Clock::time_point start = Clock::now();
    for (Clock::duration waited{}; waited < style.yield_for; waited = Clock::now() - start) {
      if (any_faulted()) break;
      if (waited >= style.spin_for || shares_cpu_with_awaited_peer()) {
        sched_yield();
        if (advance()) return;
      } else if (spin()) {
        return;
      }
    }
    sleep_until_progress(start);
  }

  bool any_faulted() const {
    return std::ranges::any_of(open_, [](const Operation* operation) { return operation->node().faulted(); });
  }

  bool shares_cpu_with_awaited_peer() const {
    return std::ranges::any_of(open_, [](const Operation* op) { return op->node().shares_cpu_with(op->missing()); });
  }

  [[gnu::noinline]] void sleep_until_progress(Clock::time_point start) {
    const PublishedStall stall(open_, start);
    Doorbell* const doorbell = open_[0]->doorbell();
    const bool rings_for_all = doorbell != nullptr && std::ranges::all_of(open_, [&](const Operation* op) {
                                 return op->doorbell() == doorbell;
                               });
    const Clock::duration check_gap = std::min<Clock::duration>(kCheckEvery, open_[0]->node().wait_policy().timeout);
    base::Stopwatch stopwatch(start);
    for (Clock::time_point next_check = start + check_gap;;) {
      const uint32_t armed = doorbell != nullptr ? doorbell->arm() : 0;
      const Clock::time_point now = Clock::now();
      const bool check_due = now >= next_check;
      if (check_due) next_check = now + check_gap;
      // The check comes before advance(), so that advance() sees all that a peer did before it failed or exited.
      const std::optional<PendingFault> pending = find_fault(check_due, stopwatch.read(now));
      if (advance() && !(pending && pending->interrupt)) return;
      if (pending) {
        current_ = pending->operation;
        current_->node().raise_and_throw(pending->failure);
      }
      const Clock::duration pause =
          rings_for_all ? next_check - now : std::min<Clock::duration>((now - start) / 32, kLongestPollGap);
      if (doorbell != nullptr) {
        doorbell->sleep(armed, pause);
      } else {
        std::this_thread::sleep_for(pause);
      }
    }
  }

  struct PendingFault {
    Operation* operation;
    Failure failure;
    // The interrupt hook may not repeat its answer, so this fault stands even if there is progress.
    bool interrupt = false;
  };

  std::optional<PendingFault> find_fault(bool thorough, Clock::duration waited) const {
    const NodeGroup* asked = nullptr;
    for (Operation* operation : open_) {
      const NodeGroup& node = operation->node();
      if (node.faulted()) return PendingFault{operation, node.fault()};
      if (!thorough) continue;
      if (std::optional<Failure> fault = node.outside_fault()) return PendingFault{operation, std::move(*fault)};
      if (const MemberSet lost = node.gone(operation->required()); !lost.empty()) {
        return PendingFault{operation, lost_fault(node, lost, operation->activity())};
      }
      if (std::exchange(asked, &node) != &node && node.wait_policy().is_interrupted()) {
        return PendingFault{operation, aborted_fault(node, "was interrupted"), true};
      }
    }
    for (Operation* operation : open_) {
      const NodeGroup& node = operation->node();
      if (thorough && waited >= node.wait_policy().timeout + operation->wait_style().grace) {
        return PendingFault{operation, timeout_fault(node, missing_in(open_, node), operation->missing_elsewhere(),
                                                     operation->activity())};
      }
    }
    return std::nullopt;
  }

  static MemberSet missing_in(std::span<Operation*> operations, const NodeGroup& node) {
    MemberSet missing;
    for (const Operation* operation : operations) {
      if (&operation->node() == &node) missing |= operation->missing();
    }
    return missing;
  }

  // Shows `anyccl status` whom the rank waits for.
  class PublishedStall {
   public:
    PublishedStall(std::span<Operation*> operations, Clock::time_point since) : node_(operations[0]->node()) {
      const std::vector<int> elsewhere = operations[0]->missing_elsewhere();
      node_.publish_stall(missing_in(operations, node_), elsewhere.empty() ? std::nullopt : std::optional(elsewhere[0]),
                          since);
    }
    PublishedStall(const PublishedStall&) = delete;
    PublishedStall& operator=(const PublishedStall&) = delete;
    ~PublishedStall() {
      if (!node_.faulted()) node_.clear_stall();
    }

   private:
    NodeGroup& node_;
  };

  // An operation that stops half-way leaves its peers out of step for ever, so every unfinished one gets a fault.
  void give_up() noexcept {
    const Failure cause = current_failure();
    current_->node().raise(cause);
    for (Operation* operation : open_) {
      NodeGroup& node = operation->node();
      if (!node.faulted()) node.raise(group_fault(node, cause.what()));
      node.dump_once();
      operation->abandon();
    }
  }

  std::span<Operation*> open_;
  Operation* current_ = nullptr;
};

}  // namespace

void run_to_completion(std::span<Operation*> operations) { ProgressLoop(operations).run(); }

}  // namespace anyccl::runtime
