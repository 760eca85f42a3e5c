#pragma once

#include <map>

#include "base/clock.hpp"
#include "runtime/cross_host/call_log.hpp"
#include "runtime/cross_host/job_arrivals.hpp"

namespace anyccl::runtime::cross_host {

// Decides from all hosts' reports whether the communicator has a fault, and whom its ranks are waiting for. It does no
// I/O and compares no clocks. Its time is linear in the number of ranks.
//
// Reports are taken at different moments, so a fault must follow from facts that cannot change: two different calls in
// one place, or a rank that has gone without making a call that another is waiting in. A silent host is the exception,
// because a host whose channel has failed looks the same. It becomes a fault only if ranks have waited for as long, if
// no rank that is known to be late explains their wait, and if the job has not gone on since the host fell silent.
class Judge {
 public:
  static constexpr std::chrono::seconds kSilentAfter{3};
  // By then every host should have written its first report.
  static constexpr std::chrono::seconds kUnheardAfter{10};

  // `lost_after` is how long a host may be silent while ranks wait.
  Judge(int size, base::Clock::duration lost_after)
      : size_(size), lost_after_(lost_after), arrivals_(static_cast<size_t>(size)) {}

  struct Ruling {
    Summary summary;
    std::optional<Failure> fault;
    size_t unheard_ranks = 0;  // Their hosts' first reports are overdue.
  };
  // `elapsed` is the time since the last ruling, and `log` that of the judge's own host.
  Ruling rule(std::vector<HostReport> reports, base::Clock::duration elapsed, const CallLog& log);

 private:
  struct Host {
    HostReport report;
    base::Clock::duration silent_for{};
    uint64_t agreed = 0;
    uint64_t collectives_before_silence = 0;  // The most that any rank had called before this host counted as silent.
    bool is_alive_unheard = false;            // All other ranks have finished a later one, so it has taken part.

    bool is_silent() const { return silent_for >= kSilentAfter && !report.is_over(); }
  };
  struct PlacedRank {
    const Host* host;
    const RankReport* rank;
  };
  struct Waits;

  std::optional<Failure> compare_calls(const CallLog& log, Summary& summary);
  void find_hosts_that_work_unheard();
  size_t count_unheard_ranks() const;
  Waits find_waits() const;
  std::optional<Failure> find_lost_ranks(const Waits& waits) const;
  std::optional<Failure> find_lost_hosts(const Waits& waits) const;
  std::vector<PlacedRank> find_awaited_ranks(const Waits& waits) const;
  std::optional<Failure> describe_holdup(const Waits& waits) const;

  template <class Predicate>
  std::vector<PlacedRank> ranks_where(Predicate predicate) const;
  static std::vector<int> numbers_of(const std::vector<PlacedRank>& ranks);
  static std::string describe_ranks(const std::vector<PlacedRank>& ranks);

  int size_;
  base::Clock::duration lost_after_;
  base::Clock::duration age_{};
  std::map<HostId, Host> hosts_;
  JobArrivals arrivals_;
};

}  // namespace anyccl::runtime::cross_host
