#pragma once

#include <span>

#include "runtime/node/node_group.hpp"

namespace anyccl::runtime {

enum class Progress { none, some, done };

// How long a stalled operation spins, and how long it then yields, before it sleeps. `grace` is added to its deadline.
struct WaitStyle {
  base::Clock::duration spin_for;
  base::Clock::duration yield_for;
  base::Clock::duration grace{};
};

// Work that depends on other ranks, done in steps that never block. So one thread can run many operations at once, and
// can give one up at any point.
class Operation {
 public:
  explicit Operation(NodeGroup& node) : node_(&node) {}
  virtual ~Operation() = default;

  NodeGroup& node() const { return *node_; }

  // Does what is possible now, but no more than a few milliseconds' worth.
  virtual Progress advance() = 0;

  // These describe an operation that has returned Progress::none. `missing` are the members that it waits for.
  // `required` are those without which it can never finish. `missing_elsewhere` are the ranks on other hosts that it
  // waits for.
  virtual MemberSet missing() const = 0;
  virtual MemberSet required() const { return missing(); }
  virtual std::vector<int> missing_elsewhere() const { return {}; }
  // Names the operation in error messages. It is needed only if the operation is not a call on record.
  virtual std::string_view activity() const { return {}; }
  virtual WaitStyle wait_style() const {
    using namespace std::chrono_literals;
    return {node().oversubscribed() ? 10us : 50us, 2ms};
  }
  // The doorbell rings when advance() can do more. It is null if the operation has to be polled.
  virtual Doorbell* doorbell() const { return nullptr; }

  // This is called after a fault, before the caller gets its buffers back.
  virtual void abandon() noexcept {}

 protected:
  Operation(const Operation&) = default;
  Operation& operator=(const Operation&) = default;

 private:
  NodeGroup* node_;
};

// Runs the operations to their end. While they wait it first spins, then yields, and then sleeps. If one fails, this
// throws its fault and ends the communicators of all that are unfinished. It reorders `operations`.
void run_to_completion(std::span<Operation*> operations);

inline void run_to_completion(Operation& operation) {
  Operation* only = &operation;
  run_to_completion({&only, 1});
}

}  // namespace anyccl::runtime
