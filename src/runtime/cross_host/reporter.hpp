#pragma once

#include <functional>

#include "runtime/cross_host/channel.hpp"
#include "runtime/cross_host/judge.hpp"

namespace anyccl::runtime::cross_host {

inline constexpr std::chrono::milliseconds kReportPeriod{500};

// One host's part in watching a communicator across hosts. It knows nothing of threads, clocks or shared memory, so a
// test can drive thousands. Its functions throw if the channel does.
//
// The channel has three kinds of key. Each host has one for its report, which it rewrites in every period. One host is
// the judge: it reads all reports, and rewrites a summary of bounded size. Whoever first finds a fault writes it as the
// verdict. Every host reads the summary and the verdict in each period, so the channel's load is linear in the hosts.
//
// The host of rank 0 begins as the judge. Another takes over if the summary stops changing, and lower hosts wait less,
// so that few do so at once. A judge gives way when it sees a new summary from a lower one. Two judges only double the
// work, since each of them rules rightly. Reading many reports can take seconds, so the judge also renews the summary
// and looks for a rival along the way. Otherwise a slow channel would make all hosts judges, and so get slower still.
//
// Time counts only while the host can read back its own report. So a channel that fails for the judge, or for all,
// makes no host seem silent.
class Reporter {
 public:
  // `id` is the same on all hosts of the communicator, and is never used again. `lost_after` is as for Judge.
  Reporter(Channel& channel, uint64_t id, int size, base::Clock::duration lost_after, CallLog& log);

  struct News {
    std::optional<Failure> verdict;
    std::optional<Failure> holdup;
    LateRanks late{};
    size_t unheard_ranks = 0;  // Only the judge knows these.
  };
  // Does one period's work. `elapsed` is the time since the last one, without any for which the job was suspended.
  News step(HostReport own, base::Clock::duration elapsed);
  void announce(const Failure& fault);
  // Lets another host take over at once, if this one is the judge.
  void resign();
  // Writes the host's last report. The last host to do so removes all keys.
  void leave(HostReport own);

  // Calls `visit` with each host's report in the order of the hosts, until it returns false.
  void read_reports(const std::function<bool(HostReport)>& visit) const;
  const std::vector<HostId>& silent_hosts() const { return summary_.silent; }

 private:
  std::string key_of(std::string_view name) const;
  std::string key_of(HostId host) const { return key_of(base::concat("host-", host)); }
  void write_report(HostReport& own);
  std::optional<Summary> read_new_summary(HostId own);
  void follow_summary(HostId own, base::Clock::duration elapsed);
  bool is_still_judge(HostId own);
  void write_summary(HostId own);
  Judge::Ruling judge(const HostReport& own, base::Clock::duration elapsed);

  Channel& channel_;
  uint64_t id_;
  int size_;
  base::Clock::duration lost_after_;
  CallLog& log_;
  uint64_t beat_;
  uint64_t agreed_ = 0;
  std::array<uint64_t, 2> newest_arrivals_{};  // The newest in each of the last two reports.
  Summary summary_;
  std::optional<base::Clock::duration> summary_age_;  // This is empty before the first step.
  std::optional<Judge> judge_;
  bool has_verdict_ = false;
};

}  // namespace anyccl::runtime::cross_host
