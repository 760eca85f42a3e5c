#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>

#include "anyccl/device/context.hpp"
#include "runtime/gpu/gpu.hpp"
#include "runtime/team/team.hpp"

namespace anyccl::runtime {

// The host's end of a Watch, and the thread that tends it. It passes the deadline and the team's fault to waiting
// kernels, and makes a fault of what they report, or of a lost peer that they wait for.
class Sentry {
 public:
  // For messages.
  struct Limits {
    int signals = 0;
    int barriers = 0;
  };

  // `gpu` is null for kernels on the host.
  static std::shared_ptr<Sentry> start(std::shared_ptr<Team> team, Gpu* gpu, Limits limits);
  Sentry(std::shared_ptr<Team> team, Gpu* gpu, Limits limits);
  Sentry(const Sentry&) = delete;
  Sentry& operator=(const Sentry&) = delete;
  ~Sentry();

  device::Watch* watch() const { return watch_; }
  // Raises the fault for a report now, without waiting for the thread.
  void heed_report();
  // The team has no fault; or had none when the sentry stopped.
  bool is_sound();
  // Ends all waits, now and later, and lets go of the team. Returns is_sound().
  bool stop();

 private:
  void run();
  void inspect();
  void raise_report();
  Failure fault_for(device::Problem problem, int rank, uint32_t detail);
  void collect_stalls(base::Clock::time_point now);
  std::vector<int> awaited_since(base::Clock::time_point time) const;

  Gpu* gpu_;
  Limits limits_;
  std::unique_ptr<device::Watch> on_host_;
  device::Watch* watch_;

  std::mutex mutex_;
  std::condition_variable stopped_;
  std::shared_ptr<Team> team_;
  bool sound_ = true;
  std::map<int, base::Clock::time_point> awaited_;  // When a kernel last said that it waits for a rank, or kAnyRank.
  std::optional<base::Clock::time_point> stalled_since_;
  std::optional<base::Clock::time_point> lost_since_;
};

}  // namespace anyccl::runtime
