// `anyccl status`, dumps and traces, on real jobs.
#include <csignal>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/files.hpp"
#include "base/text.hpp"
#include "support/platform.hpp"
#include "support/shell.hpp"

namespace anyccl::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

class LiveJob : public testing::TestWithParam<Platform> {
 protected:
  // Starts three ranks, and gives their communicator's status once `ready` holds for it.
  json watch(const std::function<void(Communicator&)>& body, const std::function<bool(const json&)>& ready) {
    const std::string job = unique_id();
    for (int rank = 0; rank < 3; ++rank) {
      pid_ = processes_.start([&] {
        become_rank(job, rank, 3);
        Communicator comm(GetParam().set_up(rank));
        comm.barrier();
        comm.wait();
        body(comm);
        comm.wait();
      });
    }
    json status;
    EXPECT_TRUE(eventually([&] {
      const Outcome run = shell(base::concat("anyccl status --json --pid ", pid_));
      if (run.status == 0) status = json::parse(run.out)["communicators"][0];
      return run.status == 0 && ready(status);
    })) << status.dump(1);
    return status;
  }

  Processes processes_;
  pid_t pid_ = 0;
};

TEST_P(LiveJob, ShowsRecentCallsAndWhoWaitsForWhom) {
  const json status = watch(
      [](Communicator& comm) {
        const auto buffer = comm.alloc<float>(8);
        if (comm.rank() == 1) std::this_thread::sleep_for(100s);
        comm.all_reduce(buffer);
        comm.barrier();
        comm.wait();
      },
      [](const json& now) {
        return now["ranks"][0].value("waiting_for", json()) == json{1} &&
               now["ranks"][2].value("waiting_for", json()) == json{1} && now["ranks"][0]["waiting_seconds"] > 0.5;
      });
  EXPECT_EQ(status["verdict"], "missing");
  EXPECT_EQ(status["culprits"], json{1});
  const json& calls = status["ranks"][0]["calls"];
  EXPECT_EQ(calls[0]["state"], "finished");
  EXPECT_EQ(calls[1]["state"], "started");
  EXPECT_EQ(calls[1]["call"], "all_reduce(count=8, dtype=float32, op=sum)");
  EXPECT_EQ(calls.back()["state"], GetParam().on_gpu() ? "queued" : "started");

  const std::string text = shell(base::concat("anyccl status --pid ", pid_)).out;
  EXPECT_THAT(text, testing::ContainsRegex("rank 2: running, pid [0-9]+ on .*, waiting [0-9.]+ s for rank 1"));
  EXPECT_THAT(text, HasSubstr("Verdict: missing: rank 1 did not call collective 2, all_reduce(count=8"));
}

TEST_P(LiveJob, FindsACircleOfReceives) {
  const json status = watch(
      [](Communicator& comm) {
        const auto buffer = comm.alloc<int>(1);
        comm.recv(buffer, (comm.rank() + 1) % 3);
        comm.wait();
      },
      [](const json& now) { return now["verdict"] == "deadlock"; });
  EXPECT_EQ(status["culprits"], (json{0, 1, 2}));
}

TEST_P(LiveJob, NamesARankThatIsAlwaysLast) {
  const json status = watch(
      [](Communicator& comm) {
        for (;; comm.wait()) {
          std::this_thread::sleep_for(comm.rank() == 2 ? 30ms : 5ms);
          comm.barrier();
        }
      },
      [](const json& now) { return !now["arrivals"].empty() && now["arrivals"][0]["ranks"][0]["slow"] == true; });
  EXPECT_EQ(status["arrivals"][0]["ranks"][0]["rank"], 2);
  EXPECT_THAT(shell(base::concat("anyccl status --pid ", pid_)).out,
              HasSubstr("Arrivals: rank 2 is slow: rank 2 is last in"));
}

INSTANTIATE_TEST_SUITE_P(, LiveJob, testing::Values(platform_named("shm"), platform_named("nccl")),
                         testing::PrintToStringParamName());

// The far host is killed, so what the command shows of it can only have come through the job's channel.
TEST(Status, ShowsTheRanksOfOtherHosts) {
  const TemporaryFolder folder;
  const std::string job = unique_id();
  Processes processes;
  std::vector<pid_t> pids;
  pids.reserve(3);
  for (int rank = 0; rank < 3; ++rank) {
    pids.push_back(processes.start([&] {
      become_rank(job, rank, 3);
      setenv("ANYCCL_HOST_ID", rank == 2 ? "far" : "near", 1);
      setenv("ANYCCL_RENDEZVOUS_DIR", folder.path().c_str(), 1);
      Communicator comm(platform_named("nccl").set_up(rank));
      if (rank != 2) comm.barrier();
      pause();
    }));
  }
  ASSERT_TRUE(eventually([&] { return !base::find_paths(folder.path(), "anyccl-watch-*-host-2").empty(); }));
  processes.discard(pids[2]);
  json status;
  ASSERT_TRUE(eventually([&] {
    status = json::parse(shell(base::concat("anyccl status --json --pid ", pids[0])).out)["communicators"][0];
    return status["ranks"].size() == 3 && status["ranks"][2]["state"] == "silent";
  })) << status.dump(1);
  EXPECT_EQ(status["ranks"][2]["host"], "far");
  EXPECT_EQ(status["ranks"][2]["pid"], pids[2]);
  EXPECT_EQ(status["culprits"], json{2});
}

// Four GPU ranks on pretend hosts, each with a dump folder of its own. Ranks in `victims` are killed after the others.
class Dumps : public testing::Test {
 protected:
  json verdict_after(const std::vector<std::string>& hosts, const std::function<void(Communicator&)>& body,
                     const std::vector<int>& victims = {}) {
    run_ranks(
        4,
        [&](int rank) {
          const std::string& host = hosts[static_cast<size_t>(rank)];
          setenv("ANYCCL_HOST_ID", host.c_str(), 1);
          setenv("ANYCCL_RENDEZVOUS_DIR", (folder_ / "rendezvous").c_str(), 1);
          setenv("ANYCCL_DUMP_DIR", (folder_ / ("dumps of " + host)).c_str(), 1);
          setenv("ANYCCL_TIMEOUT", "2", 1);
          const Platform platform = platform_named("nccl");
          Communicator comm(platform.set_up(rank));
          comm.barrier();
          comm.wait();
          const Error error = error_of([&] {
            for (body(comm);; comm.wait()) comm.barrier();
          });
          EXPECT_NE(error.status(), ANYCCL_OK);
        },
        victims);
    const Outcome run = merge("--json");
    EXPECT_EQ(run.status, 0) << run.out << run.errors;
    return json::parse(run.out)["communicators"][0];
  }

  Outcome merge(const std::string& flags) const {
    return shell("anyccl status --merge '" + folder_.path() + "'/dumps* " + flags);
  }

  TemporaryFolder folder_;
};

TEST_F(Dumps, NameAMismatchThatNoHostCouldSeeAlone) {
  const json status = verdict_after({"a", "a", "a", "b"}, [](Communicator& comm) {
    const auto buffer = comm.alloc<float>(comm.rank() == 3 ? 4096 : 8);
    comm.rank() == 3 ? comm.broadcast(buffer, 1) : comm.all_reduce(buffer);
    comm.wait();
  });
  EXPECT_EQ(status["verdict"], "mismatch");
  EXPECT_EQ(status["culprits"], json{3});
  EXPECT_EQ(status["ranks"][3]["host"], "b");
  EXPECT_THAT(
      merge("").out,
      HasSubstr("at collective 2, rank 3 called broadcast(count=4096, dtype=float32, root=1) but ranks 0-2 called"));
}

TEST_F(Dumps, NameAKilledRankFromItsNeighboursRecord) {
  const json status = verdict_after({"a", "a", "b", "b"},
                                    [](Communicator& comm) {
                                      if (comm.rank() == 2) raise(SIGKILL);
                                    },
                                    {2});
  EXPECT_EQ(status["verdict"], "lost");
  EXPECT_EQ(status["culprits"], json{2});
  EXPECT_EQ(status["ranks"][2]["calls"].size(), 1);
}

TEST_F(Dumps, NameALateRankAndASilentHost) {
  const auto stall = [](Communicator& comm) {
    if (comm.rank() == 3) std::this_thread::sleep_for(100s);
  };
  EXPECT_EQ(verdict_after({"a", "a", "b", "b"}, stall, {3})["culprits"], json{3});
  shell("rm -r '" + folder_.path() + "'/dumps*");
  const json status = verdict_after({"a", "a", "a", "b"}, stall, {3});
  EXPECT_EQ(status["culprits"], json{3});
  EXPECT_THAT(status["explanation"], HasSubstr("left no dump"));

  base::replace_file(folder_ / "dumps of a/anyccl-cut.json", R"({"format_version": 1, "teams": [{"id)");
  base::replace_file(folder_ / "dumps of a/anyccl-new.json", R"({"format_version": 2})");
  const Outcome run = merge("");
  EXPECT_EQ(run.status, 0);
  EXPECT_THAT(run.errors, testing::AllOf(HasSubstr("anyccl-cut.json"), HasSubstr("needs a newer anyccl")));
}

// Merges a dump in which two ranks on these hosts wait for each other, each in the last of its calls.
json verdict_on_a_circle(const std::array<std::string, 2>& hosts,
                         const std::array<std::vector<std::string>, 2>& calls) {
  json teams;
  for (const size_t rank : {0U, 1U}) {
    json entries;
    int collectives = 0;
    for (const std::string& call : calls[rank]) {
      entries.push_back({{"number", entries.size() + 1},
                         {"collective", call.starts_with("recv") ? json() : json(++collectives)},
                         {"call", call},
                         {"state", "finished"}});
    }
    entries.back()["state"] = "started";
    const json record = {{"rank", rank},
                         {"state", "running"},
                         {"job_rank", rank},
                         {"pid", 100 + rank},
                         {"collectives", collectives},
                         {"waiting_for", {1 - rank}},
                         {"waiting_seconds", 5},
                         {"calls", entries}};
    teams.push_back({{"id", "1"},
                     {"size", 2},
                     {"backend", "cpu"},
                     {"host", hosts[rank]},
                     {"fault", nullptr},
                     {"ranks", json::array({record})}});
  }
  const TemporaryFolder folder;
  base::replace_file(folder / "anyccl-1-rank0.json", json{{"format_version", 1}, {"teams", teams}}.dump());
  return json::parse(shell("anyccl status --json --merge '" + folder.path() + "'").out)["communicators"][0];
}

TEST(Status, TellsAFailedNetworkFromADeadlock) {
  EXPECT_EQ(verdict_on_a_circle({"a", "b"}, {{{"barrier()"}, {"barrier()"}}})["verdict"], "undecided");
  // The link may fail when one host has all that it needs of a call, and the other has not.
  EXPECT_EQ(verdict_on_a_circle({"a", "b"}, {{{"barrier()"}, {"barrier()", "barrier()"}}})["verdict"], "undecided");

  const json across_hosts = verdict_on_a_circle({"a", "b"}, {{{"recv(peer=1)"}, {"barrier()"}}});
  EXPECT_EQ(across_hosts["verdict"], "deadlock");
  EXPECT_THAT(across_hosts["explanation"], HasSubstr("suspect the network"));
  EXPECT_EQ(verdict_on_a_circle({"a", "a"}, {{{"recv(peer=1)"}, {"barrier()"}}})["explanation"],
            "ranks 0, 1 wait for each other");
}

TEST(Status, ReadsDumpsOfFormatOne) {
  const Outcome run = shell("anyccl status --merge '" STORED_FORMATS "/dump-1'");
  EXPECT_EQ(run.status, 0);
  EXPECT_THAT(run.out, HasSubstr("Verdict: mismatch: at collective 2, rank 1 called all_reduce(count=9, dtype=float32, "
                                 "op=sum) but rank 2"));
}

TEST(Status, SaysWhenThereIsNothingToRead) {
  EXPECT_THAT(shell("anyccl status --merge .").errors, HasSubstr("ANYCCL_DUMP_DIR"));
  EXPECT_EQ(shell("anyccl status --merge nowhere").status, 1);
  EXPECT_EQ(shell("anyccl status --pid 1").status, 1);
}

TEST(Trace, HoldsEveryRanksCallsAndOnlyThisJobs) {
  const TemporaryFolder folder;
  for (int job = 0; job < 2; ++job) {
    run_ranks(3, [&](int rank) {
      setenv("ANYCCL_TRACE", (folder / "trace.json").c_str(), 1);
      Communicator comm;
      std::vector<float> data(4);
      for (int i = 0; i < 5000; ++i) comm.all_reduce(data);
      group([&] { comm.broadcast(data, 1); });
      EXPECT_EQ(anyccl_broadcast(comm.get(), data.data(), data.data(), 4, ANYCCL_F32, rank, nullptr), ANYCCL_MISMATCH);
    });
  }
  std::map<std::string, int> slices;
  for (const json& event : json::parse(base::read_file(folder / "trace.json").value_or(""))) {
    if (event["ph"] != "X") continue;
    ++slices[base::concat(event["pid"], " ", event["name"].get<std::string>(),
                          event["args"].contains("error") ? " failed" : "")];
    EXPECT_GE(event["dur"], 0);
  }
  EXPECT_EQ(slices["2 all_reduce"], 5000);
  EXPECT_EQ(slices["1 group"], 1);
  EXPECT_GE(slices["0 broadcast failed"] + slices["1 broadcast failed"] + slices["2 broadcast failed"], 2);
  EXPECT_THAT(shell("ANYCCL_TRACE=no/such.json anyccl bench barrier --ranks 1").errors,
              HasSubstr("cannot write no/such.json (ANYCCL_TRACE)"));
}

}  // namespace
}  // namespace anyccl::test
