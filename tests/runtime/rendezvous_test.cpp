// The bootstrap must join the ranks of one job with each other, and with no other process.
#include <sys/socket.h>
#include <sys/un.h>

#include <filesystem>
#include <map>
#include <thread>

#include "base/descriptor.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "support/platform.hpp"

namespace anyccl::test {
namespace {

using Variables = std::map<std::string, std::string>;

void expect_sum(Communicator& comm, int own, int expected) {
  comm.all_reduce(std::span(&own, 1));
  EXPECT_EQ(own, expected);
}

// Runs two jobs at once. Their first ranks wait at the same time, so they would join each other if their keys were
// equal.
void expect_jobs_stay_apart(
    const std::function<Variables(const std::string& job, const std::string& rank)>& variables_of) {
  Processes processes;
  for (int rank = 0; rank < 2; ++rank) {
    for (int job = 1; job <= 2; ++job) {
      processes.start([&] {
        for (const auto& [name, value] : variables_of(std::to_string(job), std::to_string(rank)))
          setenv(name.c_str(), value.c_str(), 1);
        Options options;
        options.timeout = 60;
        Communicator comm(options);
        EXPECT_EQ(comm.rank(), rank);
        expect_sum(comm, job, 2 * job);
      });
    }
    std::this_thread::sleep_for(50ms);
  }
  processes.join_all();
}

TEST(Rendezvous, WithoutALauncherThereIsOneRank) {
  Communicator comm;
  EXPECT_EQ(comm.size(), 1);
  EXPECT_STREQ(comm.backend(), "shm");
  expect_sum(comm, 5, 5);
}

TEST(Rendezvous, EachLaunchersKeyTellsJobsApart) {
  const std::string id = unique_id();
  const auto torchrun = [&](const std::string& rank, const Variables& changes) {
    Variables variables = changes;
    variables.insert({{"RANK", rank}, {"WORLD_SIZE", "2"}, {"MASTER_ADDR", id}, {"MASTER_PORT", "29500"}});
    return variables;
  };
  expect_jobs_stay_apart([&](const auto& job, const auto& rank) { return torchrun(rank, {{"MASTER_PORT", job}}); });
  expect_jobs_stay_apart(
      [&](const auto& job, const auto& rank) { return torchrun(rank, {{"TORCHELASTIC_RESTART_COUNT", job}}); });
  expect_jobs_stay_apart(
      [&](const auto& job, const auto& rank) { return torchrun(rank, {{"ANYCCL_JOB_ID", id + job}}); });
  expect_jobs_stay_apart([&](const auto& job, const auto& rank) {
    return Variables{{"OMPI_COMM_WORLD_RANK", rank}, {"OMPI_COMM_WORLD_SIZE", "2"}, {"PMIX_NAMESPACE", id + job}};
  });
  expect_jobs_stay_apart([&](const auto& job, const auto& rank) {
    return Variables{
        {"SLURM_PROCID", rank}, {"SLURM_STEP_NUM_TASKS", "2"}, {"SLURM_JOB_ID", id}, {"SLURM_STEP_ID", job}};
  });
}

TEST(Rendezvous, WithoutAKeyTheLaunchersProcessTellsJobsApart) {
  Processes launchers;
  for (int job = 1; job <= 2; ++job) {
    launchers.start([&] {
      Processes ranks;
      for (int rank = 0; rank < 2; ++rank) {
        ranks.start([&] {
          setenv("PMI_RANK", std::to_string(rank).c_str(), 1);
          setenv("PMI_SIZE", "2", 1);
          Communicator comm;
          expect_sum(comm, job, 2 * job);
        });
        std::this_thread::sleep_for(50ms);
      }
      ranks.join_all();
    });
  }
  launchers.join_all();
}

TEST(Rendezvous, CommunicatorsOfOneJobStayApart) {
  run_ranks(3, [](int) {
    std::vector<Communicator> comms;
    for (int i = 0; i < 20; ++i) {
      comms.emplace_back();
      if (i % 3 == 0) comms.pop_back();
    }
    for (size_t i = 0; i < comms.size(); ++i) expect_sum(comms[i], static_cast<int>(i), static_cast<int>(3 * i));

    std::vector<std::jthread> at_once;
    for (const char* name : {"a", "b", "c"}) {
      at_once.emplace_back([name] {
        Options options;
        options.id = name;
        Communicator comm(options);
        expect_sum(comm, *name, 3 * *name);
      });
    }
  });
}

TEST(Rendezvous, ExplicitRanksOverrideTheLaunchers) {
  run_ranks(4, [](int rank) {
    Options options;
    options.id = rank < 2 ? "low" : "high";
    options.rank = 1 - rank % 2;
    options.size = 2;
    Communicator comm(options);
    EXPECT_EQ(comm.rank(), options.rank);
    expect_sum(comm, rank, rank < 2 ? 1 : 5);
  });
}

TEST(Rendezvous, NeedsNoNetworkSocket) {
  run_ranks(2, [](int) {
    const auto sockets = [] {
      return std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/fd"),
                                   [](const auto& entry) { return entry.is_socket(); });
    };
    const auto before = sockets();
    const Communicator comm;
    EXPECT_EQ(sockets(), before);
  });
}

class AnotherUser : public testing::Test {
 protected:
  void SetUp() override {
    if (geteuid() != 0) GTEST_SKIP() << "only root can act as another user";
  }

  static void become_nobody() { ASSERT_EQ(setresuid(65534, 65534, 65534), 0); }

  // The name on which the waiting rank `pid` listens.
  static std::string name_held_by(pid_t pid) {
    std::string name;
    eventually([&] {
      for (const std::string& line : base::split(base::read_file("/proc/net/unix").value_or(""), '\n')) {
        const size_t at = line.find(" @anyccl/");
        if (at == std::string::npos) continue;
        const size_t before_inode = line.rfind(' ', at - 1);
        const std::string link = "socket:[" + line.substr(before_inode + 1, at - before_inode - 1) + "]";
        for (const std::string& fd : base::find_paths(base::concat("/proc/", pid, "/fd"), "*")) {
          std::error_code ignored;
          if (std::filesystem::read_symlink(fd, ignored) == link) name = line.substr(at + 2);
        }
      }
      return !name.empty();
    });
    return name;
  }

  template <class Action>
  static base::Descriptor socket_named(const std::string& name, Action bind_or_connect) {
    base::Descriptor handle(socket(AF_UNIX, SOCK_SEQPACKET, 0));
    sockaddr_un address = {AF_UNIX, {}};
    const size_t length = offsetof(sockaddr_un, sun_path) + 1 + name.copy(address.sun_path + 1, name.size());
    EXPECT_EQ(bind_or_connect(handle.get(), reinterpret_cast<sockaddr*>(&address), static_cast<socklen_t>(length)), 0);
    return handle;
  }

  pid_t start_rank(int rank) {
    return processes_.start([&] {
      become_rank(job_, rank, 2);
      Communicator comm;
      expect_sum(comm, 1, 2);
    });
  }

  const std::string job_ = unique_id();
  Processes processes_;
};

TEST_F(AnotherUser, CannotJoinOrRead) {
  const pid_t first = start_rank(0);
  const std::string name = name_held_by(first);
  in_child([&] {
    become_nobody();
    become_rank(job_, 1, 2);
    setenv("ANYCCL_TIMEOUT", "0.2", 1);
    EXPECT_THAT(error_of([] { Communicator comm; }), fails_with(ANYCCL_TIMEOUT, {"rank 0 has not joined"}));

    const base::Descriptor connection = socket_named(name, connect);
    char answer = 0;
    EXPECT_LE(recv(connection.get(), &answer, 1, 0), 0);
    EXPECT_NE(access(base::concat("/proc/", first, "/fd").c_str(), R_OK), 0);
  });
  start_rank(1);
  processes_.join_all();
}

TEST_F(AnotherUser, CannotPoseAsTheFirstRank) {
  const pid_t first = start_rank(0);
  const std::string name = name_held_by(first);
  processes_.discard(first);
  const Shared<std::atomic<bool>> listening;
  processes_.start([&] {
    become_nobody();
    const base::Descriptor listener = socket_named(name, bind);
    *listening = listen(listener.get(), 4) == 0;
    std::this_thread::sleep_for(60s);
  });
  ASSERT_TRUE(eventually([&] { return listening->load(); }));
  in_child([&] {
    become_rank(job_, 1, 2);
    EXPECT_THAT(error_of([] { Communicator comm; }), fails_with(ANYCCL_SYSTEM_ERROR, {"user 65534", "ANYCCL_JOB_ID"}));
  });
}

}  // namespace
}  // namespace anyccl::test
