#pragma once

#include <condition_variable>

#include "base/fork.hpp"
#include "base/stopwatch.hpp"
#include "runtime/cross_host/job_status.hpp"
#include "runtime/cross_host/reporter.hpp"
#include "runtime/monitor/monitor.hpp"

namespace anyccl::runtime::cross_host {

// Connects a node group whose calls are queued on GPUs with the communicator's other hosts.
//
// One member at a time is the host's reporter. Its monitor renews a lease in the group's header and keeps the call log,
// and any other member takes the lease if that stops. The channel may block for ever, so it is used on a thread of its
// own, for which nothing waits longer than a second. That thread raises the other hosts' verdict, announces this host's
// fault, and leaves the judge's view of a delay where the members' timeouts find it.
class HostWatch final : public Monitored, public std::enable_shared_from_this<HostWatch> {
 public:
  // `channel` may be null. `id` and `lost_after` are as for Reporter.
  static std::shared_ptr<HostWatch> start(const std::shared_ptr<Monitor>& monitor, uint64_t id,
                                          base::Clock::duration lost_after, std::shared_ptr<Channel> channel);
  HostWatch(const std::shared_ptr<Monitor>& monitor, uint64_t id, base::Clock::duration lost_after,
            std::shared_ptr<Channel> channel);

  std::shared_ptr<Channel> channel() const;
  // It does nothing if the watch has a channel.
  void set_channel(std::shared_ptr<Channel> channel);

  std::optional<Stall> inspect(base::Clock::time_point now) override;
  bool may_be_spoiled(bool /*may_poll*/) override { return false; }
  bool is_held_up() override { return false; }
  bool runs_unseen() const override { return false; }
  void on_communicator_destroyed() override;

 private:
  static void leave_all_at_exit(const std::shared_ptr<HostWatch>& added);
  static void leave_all(std::span<const std::shared_ptr<HostWatch>> watches);
  void stop_reporting();
  void write_last_report();
  void note_fault_time(const NodeGroup& node);
  void let_others_read_verdict();
  void await_threads(base::Clock::time_point until);
  void start_thread(std::function<void(Channel&)> body);
  void report_until_stopped(Channel& channel);
  void report(Reporter& reporter, const Channel& channel, StatusServer& status);
  void note_channel_state(const std::optional<std::string>& error);
  base::Clock::duration take_unreported_time();

  std::weak_ptr<Monitor> monitor_;
  std::weak_ptr<NodeGroup> node_;
  uint64_t id_;
  base::Clock::duration lost_after_;
  int rank_;
  int size_;
  std::string host_name_;
  base::ProcessMark owner_;
  base::Clock::time_point started_at_ = base::Clock::now();
  CallLog log_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::shared_ptr<Channel> channel_;
  base::Stopwatch running_time_;
  base::Clock::duration reported_time_{};
  size_t threads_ = 0;
  std::optional<base::Clock::duration> reporting_since_;  // By `running_time_`.
  bool has_channel_worked_ = false;
  std::string last_channel_error_;
  bool is_stopping_ = false;
  std::optional<base::Clock::time_point> serves_until_;
  std::optional<Failure> fault_;  // The other hosts may have to hear of it after the rank has left its node group.
};

}  // namespace anyccl::runtime::cross_host
