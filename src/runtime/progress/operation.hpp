#pragma once

#include <span>

#include "runtime/team/team.hpp"

namespace anyccl::runtime {

enum class Progress { none, some, done };

// How long a stalled operation spins, and then yields, before it sleeps; and how long past the deadline it waits.
struct WaitStyle {
  base::Clock::duration spin_for;
  base::Clock::duration yield_for;
  base::Clock::duration grace{};
};

// Work that depends on other ranks, done in steps that never block. So one thread can run many operations at once,
// and can give one up at any point.
class Operation {
 public:
  explicit Operation(Team& team) : team_(&team) {}
  virtual ~Operation() = default;

  Team& team() const { return *team_; }

  // Does what is possible now, but no more than a few milliseconds' worth.
  virtual Progress advance() = 0;

  // After Progress::none: who has to act, and whose end would mean that nobody ever will.
  virtual MemberSet missing() const = 0;
  virtual MemberSet vital() const { return missing(); }
  virtual std::vector<int> missing_elsewhere() const { return {}; }
  // For messages, if it is no call on record.
  virtual std::string_view activity() const { return {}; }
  virtual WaitStyle wait_style() const {
    using namespace std::chrono_literals;
    return {team().crowded() ? 10us : 50us, 2ms};
  }
  // It rings when advance() can do more. Null if the operation has to be polled.
  virtual Doorbell* doorbell() const { return nullptr; }

  // Called after a fault, before the caller gets its buffers back.
  virtual void abandon() noexcept {}

 protected:
  Operation(const Operation&) = default;
  Operation& operator=(const Operation&) = default;

 private:
  Team* team_;
};

// Runs the operations to their end: spinning, then yielding, then sleeping while they wait. Throws the fault of the
// first that fails, which ends the communicators of all that are unfinished. Reorders `operations`.
void drive(std::span<Operation*> operations);

inline void drive(Operation& operation) {
  Operation* only = &operation;
  drive({&only, 1});
}

}  // namespace anyccl::runtime
