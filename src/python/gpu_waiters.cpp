// Python's frames do not show which native code a thread is in, and only the thread itself can walk its native stack.
// So each thread is sent a signal, as a sampling profiler does. SIGURG is ignored by default, and so does no harm if it
// arrives after the handler has been removed.
#include "python/gpu_waiters.hpp"

#include <dlfcn.h>
#include <execinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <string_view>
#include <thread>

#include "base/stopwatch.hpp"

namespace anyccl::python {
namespace {

constexpr auto kWaitForSamples = std::chrono::milliseconds(500);
constexpr std::array<std::string_view, 3> kDrivers = {"libcuda.so", "libamdhip64", "libhsa-runtime64"};

struct StackSample {
  pid_t thread = 0;
  std::array<void*, 16> frames{};  // Only the C and C++ runtimes lie between a driver and the end of the stack.
  std::atomic<bool> taken = false;
};

std::atomic<std::vector<StackSample>*> wanted_samples = nullptr;

void take_sample(int /*signal*/) {
  std::vector<StackSample>* const samples = wanted_samples.load();
  if (samples == nullptr) return;
  const int saved_errno = errno;
  const auto mine = std::ranges::find(*samples, gettid(), &StackSample::thread);
  if (mine != samples->end() && !mine->taken.load()) {
    backtrace(mine->frames.data(), static_cast<int>(mine->frames.size()));
    mine->taken.store(true);
  }
  errno = saved_errno;
}

bool is_in_driver(const void* address) {
  Dl_info library = {};
  if (address == nullptr || dladdr(address, &library) == 0 || library.dli_fname == nullptr) return false;
  const std::string_view path = library.dli_fname;
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return std::ranges::any_of(kDrivers, [&](std::string_view driver) { return name.starts_with(driver); });
}

bool is_pending(const StackSample& sample) { return !sample.taken.load() && tgkill(getpid(), sample.thread, 0) == 0; }

// The samples are never freed, because a handler may still be reading the list. Faults are rare.
const std::vector<StackSample>& sample_stacks(const std::vector<pid_t>& threads) {
  auto* const samples = new std::vector<StackSample>(threads.size());
  for (size_t i = 0; i < threads.size(); ++i) (*samples)[i].thread = threads[i];
  wanted_samples.store(samples);
  // The first call loads the unwinder, which a signal handler must not do.
  std::array<void*, 1> unused{};
  backtrace(unused.data(), 1);

  struct sigaction action = {};
  struct sigaction previous = {};
  action.sa_handler = take_sample;
  action.sa_flags = SA_RESTART;
  sigaction(SIGURG, &action, &previous);
  for (const pid_t thread : threads) tgkill(getpid(), thread, SIGURG);
  for (base::Stopwatch waited; std::ranges::any_of(*samples, is_pending) && waited.read() < kWaitForSamples;)
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  sigaction(SIGURG, &previous, nullptr);
  return *samples;
}

}  // namespace

std::vector<pid_t> threads_in_gpu_driver(const std::vector<pid_t>& threads) {
  std::vector<pid_t> found;
  if (threads.empty()) return found;
  for (const StackSample& sample : sample_stacks(threads)) {
    if (!sample.taken.load() || std::ranges::any_of(sample.frames, is_in_driver)) found.push_back(sample.thread);
  }
  return found;
}

}  // namespace anyccl::python
