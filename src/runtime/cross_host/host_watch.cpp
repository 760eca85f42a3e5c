#include "runtime/cross_host/host_watch.hpp"

#include <cstdio>

#include "base/threads.hpp"
#include "runtime/core/log.hpp"
#include "runtime/cross_host/host_report.hpp"

namespace anyccl::runtime::cross_host {
namespace {

using base::Clock;
using namespace std::chrono_literals;

constexpr auto kLeaseTime = 500ms;
constexpr auto kWaitForChannelAtEnd = 1s;
// A caller gives its channel after the communicator has been created.
constexpr auto kWaitForChannel = 2s;
constexpr auto kTimeToReadVerdict = 3 * kReportPeriod;

bool holds_lease(const NodeGroup& node) { return node.header().reporter.load() == node.me() + 1; }

bool take_or_renew_lease(const NodeGroup& node, Clock::time_point now) {
  NodeHeader& header = node.header();
  uint32_t holder = header.reporter.load();
  if (holder != node.me() + 1) {
    if (now - header.lease_renewed_at.load() < kLeaseTime) return false;
    if (!header.reporter.compare_exchange_strong(holder, static_cast<uint32_t>(node.me() + 1))) return false;
  }
  header.lease_renewed_at.store(now);
  return true;
}

void catch_up(CallLog& log, const NodeGroup& node) {
  for (size_t member = 0; member < node.size(); ++member) log.catch_up(node.member(member).calls, node.rank_of(member));
}

std::string describe_failure_of(const Channel& channel, std::string_view error) {
  return base::concat("the other hosts cannot be heard through ", channel.name(), ": ", error);
}

// A wrong result would otherwise pass for a checked one.
void say_once_that_hosts_are_unchecked(const std::string& reason) {
  static std::atomic<bool> has_said = false;
  if (has_said.exchange(true)) return;
  const std::string line = base::concat(
      "anyccl: calls on different hosts are not compared, and a rank that dies or is late is named only on its own "
      "host",
      reason, "\n");
  std::fputs(line.c_str(), stderr);
}

}  // namespace

HostWatch::HostWatch(const std::shared_ptr<Monitor>& monitor, uint64_t id, Clock::duration lost_after,
                     std::shared_ptr<Channel> channel)
    : monitor_(monitor),
      node_(monitor->node()),
      id_(id),
      lost_after_(lost_after),
      rank_(monitor->node()->info().rank),
      size_(monitor->node()->info().size),
      host_name_(host_name()),
      channel_(std::move(channel)) {}

std::shared_ptr<HostWatch> HostWatch::start(const std::shared_ptr<Monitor>& monitor, uint64_t id,
                                            Clock::duration lost_after, std::shared_ptr<Channel> channel) {
  auto watch = std::make_shared<HostWatch>(monitor, id, lost_after, std::move(channel));
  leave_all_at_exit(watch);
  monitor->attach(watch);
  return watch;
}

// Many programs exit without destroying their communicators, and some do so because of a fault.
void HostWatch::leave_all_at_exit(const std::shared_ptr<HostWatch>& added) {
  static auto* const watches = new std::vector<std::weak_ptr<HostWatch>>;
  const auto at_exit = [] {
    std::vector<std::shared_ptr<HostWatch>> own;
    {
      const std::lock_guard lock(base::process_mutex());
      for (const std::weak_ptr<HostWatch>& each : *watches) {
        if (std::shared_ptr<HostWatch> watch = each.lock(); watch && !watch->owner_.forked_since())
          own.push_back(watch);
      }
    }
    leave_all(own);
  };
  [[maybe_unused]] static const int kRegistered = std::atexit(at_exit);
  const std::lock_guard lock(base::process_mutex());
  std::erase_if(*watches, [](const std::weak_ptr<HostWatch>& each) { return each.expired(); });
  watches->push_back(added);
}

std::shared_ptr<Channel> HostWatch::channel() const {
  const std::lock_guard lock(mutex_);
  return channel_;
}

void HostWatch::set_channel(std::shared_ptr<Channel> channel) {
  const std::lock_guard lock(mutex_);
  if (!channel_) channel_.swap(channel);
}

std::optional<Stall> HostWatch::inspect(Clock::time_point now) try {
  const std::shared_ptr<NodeGroup> node = node_.lock();
  const std::lock_guard lock(mutex_);
  if (!node || is_stopping_) return std::nullopt;
  if (!channel_ && rank_ == 0 && now - started_at_ >= kWaitForChannel) {
    say_once_that_hosts_are_unchecked(
        "; set ANYCCL_RENDEZVOUS_DIR to a folder that all hosts see, or initialise MPI, if the job uses it, with "
        "MPI_THREAD_MULTIPLE");
  }
  note_fault_time(*node);
  const Clock::duration running = running_time_.read(now);
  if (!channel_ || !take_or_renew_lease(*node, now)) return std::nullopt;
  catch_up(log_, *node);
  if (!reporting_since_) start_thread([this](Channel& channel) { report_until_stopped(channel); });
  reporting_since_ = reporting_since_.value_or(running);
  if (!has_channel_worked_ && node->rank_of(0) == 0 && running - *reporting_since_ >= Judge::kUnheardAfter) {
    say_once_that_hosts_are_unchecked(
        base::concat(", until ", channel_->name(),
                     " works: ", last_channel_error_.empty() ? "it does not answer" : last_channel_error_));
  }
  if (node->faulted() && !fault_) {
    fault_ = node->fault();
    changed_.notify_all();
  }
  return std::nullopt;
} catch (const std::exception& error) {
  log_line(base::concat("cannot report to the other hosts: ", error.what()));
  return std::nullopt;
}

void HostWatch::on_communicator_destroyed() {
  leave_all(std::array{shared_from_this()});
  if (const std::shared_ptr<Monitor> monitor = monitor_.lock()) monitor->detach(*this);
}

// A reporter first ends its step, so that no ordinary report can overwrite the host's last one.
void HostWatch::leave_all(std::span<const std::shared_ptr<HostWatch>> watches) try {
  const Clock::time_point until = Clock::now() + kWaitForChannelAtEnd;
  for (const std::shared_ptr<HostWatch>& watch : watches) watch->stop_reporting();
  for (const std::shared_ptr<HostWatch>& watch : watches) watch->await_threads(until);
  for (const std::shared_ptr<HostWatch>& watch : watches) watch->write_last_report();
  for (const std::shared_ptr<HostWatch>& watch : watches) watch->await_threads(until);
  for (const std::shared_ptr<HostWatch>& watch : watches) watch->let_others_read_verdict();
} catch (const std::exception& error) {
  log_line(base::concat("cannot tell the other hosts that this rank leaves: ", error.what()));
}

void HostWatch::stop_reporting() {
  const std::shared_ptr<NodeGroup> node = node_.lock();
  const std::lock_guard lock(mutex_);
  if (node) note_fault_time(*node);
  if (node && node->faulted()) fault_ = node->fault();
  is_stopping_ = true;
  changed_.notify_all();
}

// A member marks itself before it looks at the others, so of two that leave at once, one sees that it is the last.
void HostWatch::write_last_report() {
  const std::shared_ptr<NodeGroup> node = node_.lock();
  const std::lock_guard lock(mutex_);
  if (!node || node->member(node->me()).has_left_watch.exchange(1) != 0 || !channel_) return;
  if (holds_lease(*node)) node->header().lease_renewed_at.store({});
  HostReport report = report_of(*node, host_name_);
  if (!report.is_over()) return;
  catch_up(log_, *node);
  start_thread([this, report = std::move(report), fault = fault_](Channel& channel) {
    Reporter reporter(channel, id_, size_, lost_after_, log_);
    if (fault) reporter.announce(*fault);
    reporter.leave(report);
  });
}

// The caller holds the mutex.
void HostWatch::note_fault_time(const NodeGroup& node) {
  const bool may_serve = channel_ && !channel_->outlives_ranks() && node.info().job_rank == 0;
  if (may_serve && node.faulted() && !serves_until_) serves_until_ = Clock::now() + kTimeToReadVerdict;
}

// The program is likely to exit next, and the store with it.
void HostWatch::let_others_read_verdict() {
  std::unique_lock lock(mutex_);
  const Clock::time_point until = serves_until_.value_or(Clock::time_point());
  lock.unlock();
  std::this_thread::sleep_until(until);
}

void HostWatch::await_threads(Clock::time_point until) {
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, until, [&] { return threads_ == 0; });
}

// The caller holds the mutex.
void HostWatch::start_thread(std::function<void(Channel&)> body) {
  base::start_background_thread("anyccl-hosts",
                                [self = shared_from_this(), channel = channel_, body = std::move(body)] {
                                  try {
                                    body(*channel);
                                  } catch (const std::exception& error) {
                                    log_line(base::concat("cannot write to ", channel->name(), ": ", error.what()));
                                  }
                                  const std::lock_guard lock(self->mutex_);
                                  --self->threads_;
                                  self->changed_.notify_all();
                                });
  ++threads_;
}

void HostWatch::report_until_stopped(Channel& channel) {
  Reporter reporter(channel, id_, size_, lost_after_, log_);
  StatusServer status;
  std::unique_lock lock(mutex_);
  reported_time_ = running_time_.read();
  while (!is_stopping_) {
    const Clock::time_point next = Clock::now() + kReportPeriod;
    const bool had_fault = fault_.has_value();
    lock.unlock();
    report(reporter, channel, status);
    lock.lock();
    changed_.wait_until(lock, next, [&] { return is_stopping_ || fault_.has_value() != had_fault; });
  }
  const std::optional<Failure> fault = fault_;
  lock.unlock();
  if (fault) reporter.announce(*fault);
  reporter.resign();
}

// The node group is never held while the channel is in use, since the rank could then not leave it.
void HostWatch::report(Reporter& reporter, const Channel& channel, StatusServer& status) {
  Reporter::News news;
  try {
    std::shared_ptr<NodeGroup> node = node_.lock();
    if (!node || !holds_lease(*node)) return;
    const std::optional<Failure> fault = node->faulted() ? std::optional(node->fault()) : std::nullopt;
    HostReport own = report_of(*node, host_name_);
    status.listen(node->header().id, rank_);
    node.reset();
    if (fault) reporter.announce(*fault);
    news = reporter.step(std::move(own), take_unreported_time());
    note_channel_state(std::nullopt);
    if (!news.verdict || fault) status.answer(reporter);
  } catch (const std::exception& error) {
    news.holdup = Failure(ANYCCL_TIMEOUT, describe_failure_of(channel, error.what()));
    note_channel_state(error.what());
    take_unreported_time();
  }
  if (news.unheard_ranks != 0) {
    say_once_that_hosts_are_unchecked(base::concat(", for ", news.unheard_ranks, " of ", size_,
                                                   " ranks: their hosts have never written to ", channel.name()));
  }
  const std::shared_ptr<NodeGroup> node = node_.lock();
  if (!node) return;
  node->publish_holdup(news.holdup);
  node->member(node->me()).late_ranks.write(news.late);
  if (news.verdict) node->raise(*news.verdict);
}

void HostWatch::note_channel_state(const std::optional<std::string>& error) {
  const std::lock_guard lock(mutex_);
  has_channel_worked_ |= !error;
  if (error && std::exchange(last_channel_error_, *error) != *error) log_line(describe_failure_of(*channel_, *error));
}

// A long gap between two steps says nothing about the other hosts, since the channel may have been blocked for all.
Clock::duration HostWatch::take_unreported_time() {
  const std::lock_guard lock(mutex_);
  const Clock::duration total = running_time_.read();
  return std::min<Clock::duration>(total - std::exchange(reported_time_, total), 4 * kReportPeriod);
}

}  // namespace anyccl::runtime::cross_host
