// The verdicts between hosts, in simulated time and with up to a thousand hosts.
#include <gmock/gmock.h>

#include "support/simulated_hosts.hpp"

namespace anyccl::test {
namespace {

using runtime::cross_host::RankState;

class SimulatedJob : public testing::TestWithParam<int> {
 protected:
  static size_t hosts() { return static_cast<size_t>(GetParam()); }

  // Runs the case for the judge's host and for another, with several orders of the hosts within a period.
  static void for_each_case(const std::function<void(SimulatedHosts&, SimulatedHosts::Host&)>& body) {
    for (uint64_t seed = 0; seed < (hosts() < 100 ? 8 : 2); ++seed) {
      SimulatedHosts job(GetParam(), seed);
      body(job, job.hosts[seed % 2 == 0 ? 0 : hosts() - 1]);
    }
  }
  static void expect_verdict(const SimulatedHosts& job, anyccl_status status, const std::vector<std::string>& phrases) {
    const auto& verdict = job.hosts[job.hosts[0].is_down ? 1 : 0].verdict;
    ASSERT_TRUE(verdict);
    EXPECT_EQ(verdict->status(), status);
    for (const std::string& phrase : phrases) EXPECT_THAT(verdict->what(), testing::HasSubstr(phrase));
  }
};

// These wait a simulated minute for a verdict that must not come, which takes too long with a thousand hosts.
class LongSimulatedJob : public SimulatedJob {};

TEST_P(SimulatedJob, AHealthyOneLoadsTheChannelLinearly) {
  SimulatedHosts job(GetParam(), 0);
  const SimulatedHosts::Load load = job.run_healthy_period();
  EXPECT_LE(load.operations, 4 * hosts() + hosts() / 32 + 2);
  EXPECT_LE(load.bytes, 2800 * hosts());
  EXPECT_FALSE(job.hosts.back().verdict);
  std::printf("%zu hosts: %zu operations and %zu bytes in a period\n", hosts(), load.operations, load.bytes);
}

TEST_P(SimulatedJob, AMismatchIsNamedWithinFiveSeconds) {
  for (const int calls_ahead : {0, 20}) {
    for_each_case([&](SimulatedHosts& job, SimulatedHosts::Host& odd) {
      for (SimulatedHosts::Host& host : job.hosts) host.call(&host == &odd ? 7 : 8, true);
      for (int call = 0; call < calls_ahead; ++call) odd.call(1024, true);
      EXPECT_THAT(job.seconds_to_verdict([&] { return job.run_healthy_period(); }), testing::Optional(testing::Le(3)));
      expect_verdict(job, ANYCCL_MISMATCH,
                     {base::concat("rank ", odd.report.id(), " called all_reduce(count=7,"), "count=8,"});
    });
  }
}

TEST_P(SimulatedJob, ADeadRankIsNamedWithinFiveSeconds) {
  for_each_case([&](SimulatedHosts& job, SimulatedHosts::Host& host) {
    host.report.ranks[3].state = RankState::dead;
    job.call_on_all(false);
    EXPECT_THAT(job.seconds_to_verdict(), testing::Optional(testing::Le(2)));
    expect_verdict(job, ANYCCL_PEER_LOST,
                   {base::concat("lost rank ", host.report.id() + 3, " while"), host.report.name});
  });
}

TEST_P(SimulatedJob, ASilentHostIsNamedWithinThirtySeconds) {
  for_each_case([&](SimulatedHosts& job, SimulatedHosts::Host& host) {
    host.is_down = true;
    job.call_on_all(false);
    EXPECT_THAT(job.seconds_to_verdict(), testing::Optional(testing::Le(26)));
    expect_verdict(job, ANYCCL_PEER_LOST, {host.report.name + ") is on a host that has been silent for 20 s"});
    EXPECT_LE(job.peak_operations, 8 * hosts());
  });
}

TEST_P(LongSimulatedJob, OneWhoseChannelFailsOnAHostGoesOnEvenWhileARankIsLate) {
  for_each_case([&](SimulatedHosts& job, SimulatedHosts::Host& host) {
    host.has_broken_channel = true;
    EXPECT_EQ(job.seconds_to_verdict([&] { return job.run_healthy_period(); }), std::nullopt);
    SimulatedHosts::Host& other = job.hosts[&host == &job.hosts.front() ? hosts() - 1 : 0];
    other.late_rank = other.report.id() + 5;
    job.call_on_all(false);
    EXPECT_EQ(job.seconds_to_verdict(), std::nullopt);
    host.has_broken_channel = false;
    for (int period = 0; period < 3; ++period) job.run_period();
    for (const SimulatedHosts::Host& each : job.hosts) {
      ASSERT_TRUE(each.holdup);
      EXPECT_EQ(each.holdup->ranks(), std::vector{other.late_rank});
    }
  });
}

TEST_P(LongSimulatedJob, AHostThatHasWorkedWithoutItsChannelMayBeLate) {
  for_each_case([&](SimulatedHosts& job, SimulatedHosts::Host& host) {
    host.has_broken_channel = true;
    for (int period = 0; period < 24; ++period) job.run_healthy_period();
    job.call_on_all(false);
    EXPECT_EQ(job.seconds_to_verdict(), std::nullopt);
  });
}

TEST_P(LongSimulatedJob, ADeadRankThatNobodyNeedsIsNoFault) {
  for_each_case([&](SimulatedHosts& job, SimulatedHosts::Host& host) {
    // It has exited so soon after its last call that nothing has seen the call finish.
    runtime::cross_host::RankReport& dead = host.report.ranks[3];
    dead.state = RankState::dead;
    --dead.finished;
    ++job.hosts[0].report.ranks[0].last.number;
    job.hosts[0].report.awaited = {1};
    EXPECT_EQ(job.seconds_to_verdict(), std::nullopt);
  });
}

TEST_P(SimulatedJob, AMismatchBeforeAHostsFirstReportIsNamed) {
  SimulatedHosts job(GetParam(), 0, 0);
  for (SimulatedHosts::Host& host : job.hosts) host.call(&host == &job.hosts.back() ? 7 : 8, true);
  job.hosts.back().has_broken_channel = true;
  for (int period = 0; period < 4; ++period) job.run_healthy_period();
  job.hosts.back().has_broken_channel = false;
  EXPECT_THAT(job.seconds_to_verdict(), testing::Optional(testing::Le(3)));
  expect_verdict(job, ANYCCL_MISMATCH, {"count=7,", "count=8,"});
}

TEST_P(SimulatedJob, TheJudgeCountsTheRanksThatHaveNeverReported) {
  SimulatedHosts job(GetParam(), 0, 0);
  job.hosts.back().has_broken_channel = true;
  for (int period = 1; period <= 20; ++period) {
    EXPECT_EQ(job.hosts[0].unheard_ranks, 0);
    job.run_healthy_period();
  }
  EXPECT_EQ(job.hosts[0].unheard_ranks, SimulatedHosts::kRanksPerHost);
}

TEST(SimulatedJudge, ThatTakesTenSecondsToReadTheReportsGetsNoRivals) {
  SimulatedHosts job(1000, 0);
  EXPECT_LE(job.run_period_with_slow_judge(50).operations, (20 * 3 + 2) * job.hosts.size());
}

INSTANTIATE_TEST_SUITE_P(, SimulatedJob, testing::Values(2, 10, 1000), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, LongSimulatedJob, testing::Values(2, 10, 70), testing::PrintToStringParamName());

TEST(HostMessages, ThatAreCutOrOfAnotherKindAreIgnored) {
  using namespace runtime::cross_host;
  const std::string bytes = encode(HostReport{.name = "a", .ranks = {{.rank = 3}}});
  EXPECT_EQ(decode_report(bytes).value().id(), 3);
  EXPECT_FALSE(decode_summary(bytes));
  for (size_t length = 0; length < bytes.size(); ++length) EXPECT_FALSE(decode_report(bytes.substr(0, length)));
}

}  // namespace
}  // namespace anyccl::test
