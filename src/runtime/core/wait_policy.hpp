#pragma once

#include <functional>
#include <optional>

#include "base/clock.hpp"
#include "runtime/core/failure.hpp"

namespace anyccl::runtime {

// While a communicator is being made, this says whether something outside it has ended the attempt. That may be a fault
// of the communicator that it is made from, or a failure on another host.
using CreationCheck = std::function<std::optional<Failure>()>;

// How long a rank waits for its peers, and the caller's hook that can end the wait sooner.
struct WaitPolicy {
  base::Clock::duration timeout = std::chrono::minutes(10);
  int (*interrupted)(void*) = nullptr;
  void* context = nullptr;
  const CreationCheck* creation_check = nullptr;
  bool assumes_one_host = false;  // The ranks have no way to meet across hosts, which a timeout should mention.

  bool is_interrupted() const { return interrupted != nullptr && interrupted(context) != 0; }
  std::optional<Failure> outside_fault() const {
    return creation_check != nullptr ? (*creation_check)() : std::nullopt;
  }
};

}  // namespace anyccl::runtime
