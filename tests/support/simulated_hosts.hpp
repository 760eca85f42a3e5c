// Drives the real reporters of many hosts in simulated time, over a channel in memory that counts its load.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <random>
#include <ranges>

#include "runtime/cross_host/reporter.hpp"

namespace anyccl::test {

class SimulatedHosts {
 public:
  static constexpr int kRanksPerHost = 8;

  struct Load {
    size_t operations = 0;
    size_t bytes = 0;
  };

  class Host final : public runtime::cross_host::Channel {
   public:
    Host(SimulatedHosts& job, int index, int size)
        : job_(job), reporter_(*this, 1, size, std::chrono::seconds(20), log_) {
      report.name = base::concat("host-", index);
      for (int rank = index * kRanksPerHost; rank < (index + 1) * kRanksPerHost; ++rank)
        report.ranks.push_back({.rank = rank, .job_rank = rank, .pid = 100 + rank});
    }

    // All its running ranks make an all-reduce, which finishes or else makes them wait.
    void call(uint64_t count, bool finishes) {
      const runtime::Signature signature{.count = count, .collective = ANYCCL_ALL_REDUCE, .dtype = ANYCCL_F32};
      const uint64_t number = record_->add_collective(signature);
      log_.catch_up(*record_, report.id());
      for (runtime::cross_host::RankReport& rank : report.ranks) {
        if (rank.state != runtime::cross_host::RankState::running || rank.rank == late_rank) continue;
        rank.collectives = rank.last_collective = number;
        rank.last = {.number = number, .signature = signature};
        if (finishes) rank.finished = number;
      }
    }

    runtime::cross_host::HostReport report;
    int late_rank = -1;
    bool is_down = false;
    bool has_broken_channel = false;
    std::optional<runtime::Failure> verdict;
    std::optional<runtime::Failure> holdup;
    size_t unheard_ranks = 0;
    std::function<void()> before_reading;  // Other hosts may take their steps in this, while a read is slow.

    std::string name() const override { return "memory"; }
    void put(const std::string& key, const std::string& value) override {
      count(value.size());
      job_.values_[key] = value;
    }
    std::optional<std::string> get(const std::string& key) override {
      if (before_reading) before_reading();
      const auto found = job_.values_.find(key);
      count(found != job_.values_.end() ? found->second.size() : 0);
      return found != job_.values_.end() ? std::optional(found->second) : std::nullopt;
    }
    void remove(const std::string& key) override {
      count(0);
      job_.values_.erase(key);
    }

   private:
    friend SimulatedHosts;

    void count(size_t bytes) {
      if (has_broken_channel) throw std::runtime_error("broken");
      ++job_.load_.operations;
      job_.load_.bytes += bytes;
    }
    void step() {
      using runtime::cross_host::kReportPeriod;
      for (runtime::cross_host::RankReport& rank : report.ranks)
        rank.waiting_ms += rank.has_open_call() ? uint64_t{kReportPeriod.count()} : 0;
      if (is_down) return;
      try {
        auto news = reporter_.step(report, kReportPeriod);
        verdict = std::move(news.verdict);
        holdup = std::move(news.holdup);
        unheard_ranks = news.unheard_ranks;
      } catch (const std::runtime_error&) {
        holdup.reset();
      }
    }

    SimulatedHosts& job_;
    std::unique_ptr<runtime::CallRecord> record_ = std::make_unique<runtime::CallRecord>();
    runtime::cross_host::CallLog log_;
    runtime::cross_host::Reporter reporter_;
  };

  // The seed gives each host its place within a period. The job is healthy for a few periods first.
  SimulatedHosts(int count, uint64_t seed, int healthy_periods = 4) {
    for (int index = 0; index < count; ++index)
      order_.push_back(&hosts.emplace_back(*this, index, count * kRanksPerHost));
    std::ranges::shuffle(order_, std::mt19937_64(seed));
    for (int period = 0; period < healthy_periods; ++period) run_healthy_period();
  }

  void call_on_all(bool finishes) {
    for (Host& host : hosts) host.call(1024, finishes);
  }
  // Both return the period's load.
  Load run_period() {
    load_ = {};
    for (Host* host : order_) host->step();
    return load_;
  }
  // Host 0 takes one step, during which a period passes for the others after each `reads` of its reads.
  Load run_period_with_slow_judge(size_t reads) {
    size_t count = 0;
    hosts[0].before_reading = [&] {
      if (++count % reads != 0) return;
      for (Host& host : hosts | std::views::drop(1)) host.step();
    };
    load_ = {};
    hosts[0].step();
    hosts[0].before_reading = nullptr;
    return load_;
  }
  Load run_healthy_period() {
    for (int call = 0; call < 5; ++call) call_on_all(true);
    return run_period();
  }

  // Returns the seconds until every host that is up has a verdict, or nothing if they have none after a minute.
  std::optional<double> seconds_to_verdict(const std::function<Load()>& period) {
    const auto all_know = [&] {
      return std::ranges::all_of(
          hosts, [](const Host& host) { return host.verdict || host.is_down || host.has_broken_channel; });
    };
    for (int periods = 1; periods <= 120; ++periods) {
      peak_operations = std::max(peak_operations, period().operations);
      if (all_know()) return periods * base::to_seconds(runtime::cross_host::kReportPeriod);
    }
    return std::nullopt;
  }
  std::optional<double> seconds_to_verdict() {
    return seconds_to_verdict([&] { return run_period(); });
  }

  std::deque<Host> hosts;
  size_t peak_operations = 0;

 private:
  std::vector<Host*> order_;
  std::map<std::string, std::string> values_;
  Load load_;
};

}  // namespace anyccl::test
