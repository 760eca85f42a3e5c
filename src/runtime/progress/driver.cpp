#include <sched.h>

#include <algorithm>
#include <thread>

#include "runtime/progress/operation.hpp"
#include "runtime/team/faults.hpp"

namespace anyccl::runtime {
namespace {

using base::Clock;
using namespace std::chrono_literals;

constexpr unsigned kSpinsPerLook = 32;  // Between looks at the clock and the fault flag.
constexpr auto kCheckEvery = 100ms;     // Liveness, deadline and interrupts.
constexpr auto kLongestPollGap = 2ms;

void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

class Driver {
 public:
  explicit Driver(std::span<Operation*> operations) : open_(operations) {}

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
    for (unsigned i = 0; i < kSpinsPerLook; ++i) {
      relax_cpu();
      if (advance()) return true;
    }
    return false;
  }

  void wait_for_progress() {
    const WaitStyle style = open_[0]->wait_style();
    const bool spins = style.spin_for > Clock::duration::zero();
    if (spins && !open_[0]->team().crowded() && spin()) return;
    const Clock::time_point start = Clock::now();
    for (Clock::duration waited{}; waited < style.yield_for; waited = Clock::now() - start) {
      if (any_faulted()) break;
      if (waited >= style.spin_for || holding_up_a_peer()) {
        sched_yield();
        if (advance()) return;
      } else if (spin()) {
        return;
      }
    }
    sleep_until_progress(start);
  }

  bool any_faulted() const {
    return std::ranges::any_of(open_, [](const Operation* operation) { return operation->team().faulted(); });
  }

  bool holding_up_a_peer() const {
    return std::ranges::any_of(open_, [](const Operation* op) { return op->team().holds_up(op->missing()); });
  }

  [[gnu::noinline]] void sleep_until_progress(Clock::time_point start) {
    const Stall stall(open_, start);
    Doorbell* const doorbell = open_[0]->doorbell();
    const bool rings_for_all = doorbell != nullptr && std::ranges::all_of(open_, [&](const Operation* op) {
                                 return op->doorbell() == doorbell;
                               });
    const Clock::duration check_gap = std::min<Clock::duration>(kCheckEvery, open_[0]->team().patience().timeout);
    for (Clock::time_point next_check = start + check_gap;;) {
      const uint32_t ticket = doorbell != nullptr ? doorbell->arm() : 0;
      const Clock::time_point now = Clock::now();
      const bool check_due = now >= next_check;
      if (check_due) next_check = now + check_gap;
      // Look for trouble first: what a peer did before it failed or exited is then visible to advance().
      const std::optional<Trouble> trouble = find_trouble(check_due, now - start);
      if (advance() && !(trouble && trouble->interrupt)) return;
      if (trouble) {
        current_ = trouble->operation;
        current_->team().raise_and_throw(trouble->failure);
      }
      const Clock::duration nap =
          rings_for_all ? next_check - now : std::min<Clock::duration>((now - start) / 32, kLongestPollGap);
      if (doorbell != nullptr) {
        doorbell->sleep(ticket, nap);
      } else {
        std::this_thread::sleep_for(nap);
      }
    }
  }

  struct Trouble {
    Operation* operation;
    Failure failure;
    bool interrupt = false;  // The hook may not say so twice.
  };

  std::optional<Trouble> find_trouble(bool thorough, Clock::duration waited) const {
    const Team* asked = nullptr;
    for (Operation* operation : open_) {
      const Team& team = operation->team();
      if (team.faulted()) return Trouble{operation, team.fault()};
      if (!thorough) continue;
      if (const MemberSet lost = team.gone(operation->vital()); !lost.empty()) {
        return Trouble{operation, lost_fault(team, lost, operation->activity())};
      }
      if (std::exchange(asked, &team) != &team && team.patience().is_interrupted()) {
        return Trouble{operation, aborted_fault(team, "was interrupted"), true};
      }
    }
    for (Operation* operation : open_) {
      const Team& team = operation->team();
      if (thorough && waited >= team.patience().timeout + operation->wait_style().grace) {
        return Trouble{operation, timeout_fault(team, missing_in(open_, team), operation->missing_elsewhere(),
                                                operation->activity())};
      }
    }
    return std::nullopt;
  }

  static MemberSet missing_in(std::span<Operation*> operations, const Team& team) {
    MemberSet missing;
    for (const Operation* operation : operations) {
      if (&operation->team() == &team) missing |= operation->missing();
    }
    return missing;
  }

  // Shows `anyccl status` whom the rank waits for.
  class Stall {
   public:
    Stall(std::span<Operation*> operations, Clock::time_point since) : team_(operations[0]->team()) {
      const std::vector<int> elsewhere = operations[0]->missing_elsewhere();
      team_.show_stall(missing_in(operations, team_), elsewhere.empty() ? std::nullopt : std::optional(elsewhere[0]),
                       since);
    }
    Stall(const Stall&) = delete;
    Stall& operator=(const Stall&) = delete;
    ~Stall() {
      if (!team_.faulted()) team_.show_stall({}, {}, {});
    }

   private:
    Team& team_;
  };

  // An operation that stops half-way leaves its peers out of step for good.
  void give_up() noexcept {
    const Failure cause = current_failure();
    current_->team().raise(cause);
    for (Operation* operation : open_) {
      Team& team = operation->team();
      if (!team.faulted()) team.raise(group_fault(team, cause.what()));
      team.dump_once();
      operation->abandon();
    }
  }

  std::span<Operation*> open_;
  Operation* current_ = nullptr;
};

}  // namespace

void drive(std::span<Operation*> operations) { Driver(operations).run(); }

}  // namespace anyccl::runtime
