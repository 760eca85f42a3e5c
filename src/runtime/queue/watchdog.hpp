#pragma once

#include <condition_variable>
#include <memory>

#include "runtime/queue/side_channel.hpp"
#include "runtime/queue/tracker.hpp"

namespace anyccl::runtime {

// A vendor's communicator, as the watchdog needs it.
class Engine {
 public:
  virtual ~Engine() = default;
  // False if it is the caller's, who gets it back with whatever is still queued.
  virtual bool owned() const = 0;
  // Ends the communicator if the library reports an error of queued work.
  virtual void check_async_error() const = 0;
  // After a fault: stops the kernels, so that whoever waits for them is released. May block.
  virtual void abort() = 0;
  // With no work left. May block.
  virtual void close() = 0;
};

// The state of a communicator, and the thread that watches over it. The thread enforces the deadline, looks for lost
// and disagreeing peers, and makes the library calls that can block for good: abort and destroy.
class Watchdog {
 public:
  // `gpu` and `engine` may be null.
  static std::shared_ptr<Watchdog> start(Gpu* gpu, std::shared_ptr<Team> team, std::shared_ptr<Engine> engine);
  Watchdog(Gpu* gpu, std::shared_ptr<Team> team, std::shared_ptr<Engine> engine);

  Tracker& tracker() { return tracker_; }
  CallComparer& comparer() { return comparer_; }

  // It changes whenever the thread sees work finish, replays included.
  uint64_t heartbeat() const { return heartbeat_.load(); }

  // Asks the thread to end the communicator once its queued calls are over. Waits for that, but only briefly, and
  // returns whether it has happened.
  bool retire();
  // For what queued calls need until they are over.
  void keep(std::shared_ptr<void> resource);

 private:
  enum class Stage { watching, ending, over };

  void run();
  void watch();
  bool inspect();
  void enter(Stage stage);

  Gpu* gpu_;
  std::shared_ptr<Team> team_;
  std::shared_ptr<Engine> engine_;
  Tracker tracker_;
  CallComparer comparer_;

  std::atomic<uint64_t> heartbeat_ = 0;
  uint64_t last_finished_ = 0;
  std::optional<base::Clock::time_point> stalled_since_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::shared_ptr<void> kept_;
  bool retiring_ = false;
  std::atomic<bool> letting_go_ = false;
  Stage stage_ = Stage::watching;
};

}  // namespace anyccl::runtime
