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
// because a host whose channel has failed looks the same. It becomes a fault only if ranks have waited for as long, and
// no rank that is known to be late explains their wait.
class Judge {
 public:
  static constexpr std::chrono::seconds kSilentAfter{3};
  static constexpr std::chrono::seconds kLostAfter{20};

  explicit Judge(int size) : size_(size), arrivals_(static_cast<size_t>(size)) {}

  struct Ruling {
    Summary summary;
    std::optional<Failure> fault;
  };
  // `elapsed` is the time since the last ruling, and `log` that of the judge's own host.
  Ruling rule(std::vector<HostReport> reports, base::Clock::duration elapsed, const CallLog& log);

 private:
  struct Host {
    HostReport report;
    base::Clock::duration silent_for{};
    uint64_t agreed = 0;

    bool is_silent() const { return silent_for >= kSilentAfter && !report.is_over(); }
  };
  struct PlacedRank {
    const Host* host;
    const RankReport* rank;
  };
  struct Waits;

  std::optional<Failure> compare_calls(const CallLog& log, Summary& summary);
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
  std::map<HostId, Host> hosts_;
  JobArrivals arrivals_;
};

}  // namespace anyccl::runtime::cross_host
