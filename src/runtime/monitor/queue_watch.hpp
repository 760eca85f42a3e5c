#pragma once

#include <condition_variable>
#include <memory>

#include "base/stopwatch.hpp"
#include "runtime/monitor/compare_calls.hpp"
#include "runtime/monitor/launch_check.hpp"
#include "runtime/monitor/monitor.hpp"
#include "runtime/monitor/tracker.hpp"

namespace anyccl::runtime {

// The communicator of a vendor's library, as far as the monitor needs to know it.
class LibraryComm {
 public:
  virtual ~LibraryComm() = default;
  // This is false for an adopted communicator, which its owner gets back with whatever is still queued on it.
  virtual bool owned() const = 0;
  // Throws a fault if the library reports an error in queued work.
  virtual void check_async_error() const = 0;
  // Stops the library's kernels after a fault, which releases whoever waits for them. It may block.
  virtual void abort() = 0;
  // Destroys the communicator once no work is left. It may block.
  virtual void close() = 0;
  // Makes abort() leave the library alone from now on.
  virtual void leave_to_program() = 0;
};

// Watches the calls that a communicator has queued on streams. It compares them with the peers' calls, looks for lost
// peers, and enforces the deadline. After a fault, or once the communicator is destroyed and its calls are over, it
// ends the library's communicator. That can block for ever, so it happens on a thread that nobody has to wait for.
class QueueWatch final : public Monitored, public std::enable_shared_from_this<QueueWatch> {
 public:
  // `gpu` and `library` may be null.
  static std::shared_ptr<QueueWatch> start(std::shared_ptr<Monitor> monitor, Gpu* gpu, std::shared_ptr<NodeGroup> node,
                                           std::shared_ptr<LibraryComm> library);
  QueueWatch(std::shared_ptr<Monitor> monitor, Gpu* gpu, std::shared_ptr<NodeGroup> node,
             std::shared_ptr<LibraryComm> library);

  const std::shared_ptr<Monitor>& monitor() const { return monitor_; }
  Tracker& tracker() { return tracker_; }
  CallComparer& comparer() { return comparer_; }
  LaunchCheck& launch_check() { return launch_check_; }

  // This number changes whenever the monitor sees work finish, replays of graphs included.
  uint64_t heartbeat() const { return heartbeat_.load(); }

  // Puts a set-up call on record, and throws if a peer has made another call. Most of its steps wait under a deadline
  // of their own, so the monitor leaves the call alone except during a BlockingStep.
  void record_setup_call(const Signature& signature);

  // Puts a step of a set-up call under the monitor, for a scope. It is for steps that may block inside a library, or
  // wait for a stream. These scopes do not nest.
  class BlockingStep {
   public:
    explicit BlockingStep(QueueWatch& queue) : edges_(queue.step_edges_) { ++edges_; }
    BlockingStep(const BlockingStep&) = delete;
    BlockingStep& operator=(const BlockingStep&) = delete;
    ~BlockingStep() { ++edges_; }

   private:
    std::atomic<uint64_t>& edges_;
  };

  // Adds to the message of a timeout something that is known to be wrong with the machine.
  void set_timeout_hint(const std::string& hint);

  // For anyccl_comm_attach: from now on only the program ends the library's communicator, or releases work after a
  // fault.
  void leave_to_program();
  // Waits until the calls that are queued now have finished, there is a fault, or the time is up. Returns whether they
  // have finished.
  bool await_calls(base::Clock::duration at_most = base::Clock::duration::max()) noexcept;
  // Notes which calls have finished on the GPU. It neither waits nor raises a fault.
  void poll_quietly() noexcept;
  // After this, the end of the communicator must not wait for the GPU, on which other work may be stuck.
  void hurry() { hurries_.store(true); }
  bool hurries() const { return hurries_.load(); }

  // Asks for the communicator to be ended once its queued calls are over. It waits for that only briefly, and returns
  // whether it has happened.
  bool retire();
  // Keeps alive something that the queued calls need, until they are over.
  void keep(std::shared_ptr<void> resource);

  std::optional<Stall> inspect(base::Clock::time_point now) override;
  bool may_be_spoiled(bool may_poll) override;
  bool is_held_up() override;
  bool runs_unseen() const override { return launch_check_.has_captured(); }

 private:
  enum class State { watching, ending, over };

  bool check_calls(base::Clock::time_point now);
  void begin_ending();
  void end();
  void enter(State state);

  Gpu* gpu_;
  std::shared_ptr<NodeGroup> node_;
  std::shared_ptr<LibraryComm> library_;
  std::shared_ptr<Monitor> monitor_;
  Tracker tracker_;
  CallComparer comparer_;
  LaunchCheck launch_check_;

  std::atomic<uint64_t> heartbeat_ = 0;
  std::atomic<uint64_t> setup_call_ = 0;
  std::atomic<uint64_t> step_edges_ = 0;  // It counts the starts and ends of BlockingSteps, so it is odd during one.
  uint64_t last_progress_ = 0;
  std::optional<base::Clock::time_point> stalled_since_;
  base::Stopwatch stall_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::shared_ptr<void> kept_;
  std::string timeout_hint_;
  std::atomic<bool> hurries_ = false;
  std::atomic<bool> retiring_ = false;
  std::atomic<bool> handed_back_ = false;  // The adopted communicator is its owner's again, with calls still queued.
  State state_ = State::watching;
};

}  // namespace anyccl::runtime
