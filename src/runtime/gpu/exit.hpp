#pragma once

#include <atomic>
#include <cstdlib>

namespace anyccl::runtime {

// Drivers are torn down at exit, and background threads must leave them and their memory alone from then on. The first
// call must come after the driver has started, since exit handlers run in reverse.
inline bool process_is_exiting() {
  static std::atomic<bool> exiting = false;
  [[maybe_unused]] static const int kRegistered = std::atexit([] { exiting.store(true); });
  return exiting.load();
}

}  // namespace anyccl::runtime
