#pragma once

#include <functional>
#include <optional>

#include "base/clock.hpp"
#include "runtime/core/failure.hpp"

namespace anyccl::runtime {

// While a communicator is being made from another, this says whether something in that parent has ended the attempt.
using ParentCheck = std::function<std::optional<Failure>()>;

// How long a rank waits for its peers, and the caller's hook that can end the wait sooner.
struct WaitPolicy {
  base::Clock::duration timeout = std::chrono::minutes(10);
  int (*interrupted)(void*) = nullptr;
  void* context = nullptr;
  const ParentCheck* parent_check = nullptr;

  bool is_interrupted() const { return interrupted != nullptr && interrupted(context) != 0; }
  std::optional<Failure> parent_fault() const { return parent_check != nullptr ? (*parent_check)() : std::nullopt; }
};

}  // namespace anyccl::runtime
