#pragma once

#include "base/clock.hpp"

namespace anyccl::runtime {

// How long a rank waits for its peers, and the caller's hook that can end the wait sooner.
struct WaitPolicy {
  base::Clock::duration timeout = std::chrono::minutes(10);
  int (*interrupted)(void*) = nullptr;
  void* context = nullptr;

  bool is_interrupted() const { return interrupted != nullptr && interrupted(context) != 0; }
};

}  // namespace anyccl::runtime
