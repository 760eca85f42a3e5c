#include <algorithm>
#include <csignal>
#include <random>
#include <ranges>
#include <thread>

#include "support/platform.hpp"

namespace anyccl::test {
namespace {

using testing::Each;

void with_mailboxes(int size, const std::function<void(Communicator&, Mailbox&)>& body,
                    const std::vector<int>& victims = {}) {
  run_ranks(
      size,
      [&](int) {
        Communicator comm;
        Mailbox mailbox(comm);
        body(comm, mailbox);
      },
      victims);
}

TEST(Mailboxes, MatchByTagInAnyOrderAndKeepTheOrderWithinATag) {
  for (const char* name : {"shm", "shm_staged", "shm_single_copy_refused", "shm_threads"}) {
    platform_named(name).run(3, [](Communicator& comm) {
      Mailbox mailbox(comm);
      constexpr std::array<size_t, 5> kCounts = {0, 1, 300, 20'000, 200'000};
      constexpr int kMessages = 20;
      std::vector<std::vector<int>> sent;
      std::vector<std::pair<std::vector<int>, int>> received;
      std::vector<anyccl_ticket> tickets;
      std::mt19937 random(static_cast<unsigned>(comm.rank()));
      for (int peer = 0; peer < comm.size(); ++peer) {
        for (int i = 0; i < kMessages; ++i) {
          sent.emplace_back(kCounts[static_cast<size_t>(i) % kCounts.size()], 100 * comm.rank() + i);
          tickets.push_back(mailbox.send(sent.back(), peer, i / 2));
        }
      }
      for (int peer = 0; peer < comm.size(); ++peer) {
        std::array tags = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
        std::ranges::shuffle(tags, random);
        for (const int tag : tags) {
          for (const int i : {2 * tag, 2 * tag + 1}) {
            received.emplace_back(std::vector<int>(kCounts[static_cast<size_t>(i) % kCounts.size()]), 100 * peer + i);
            tickets.push_back(mailbox.recv(received.back().first, peer, tag));
          }
          if (random() % 2 == 0) continue;
          EXPECT_EQ(mailbox.wait(tickets.back()), peer);
          tickets.pop_back();
        }
      }
      for (const anyccl_ticket ticket : tickets) mailbox.wait(ticket);
      for (const auto& [data, value] : received) EXPECT_EQ(std::ranges::count(data, value), std::ssize(data));
    });
  }
}

// With a search through all open messages for each new one, this would take minutes.
TEST(MailboxesLarge, ManyMessagesMayBeOpenAtOnce) {
  static constexpr int kMessages = 100'000;
  with_mailboxes(2, [](Communicator& comm, Mailbox& mailbox) {
    for (const int first : {0, 1}) {
      std::vector<int> values(kMessages);
      std::vector<anyccl_ticket> tickets;
      if (comm.rank() != first) comm.barrier();
      for (int i = 0; i < kMessages; ++i) {
        const int tag = comm.rank() == 0 ? i : kMessages - 1 - i;
        const std::span value(&values[static_cast<size_t>(tag)], 1);
        if (comm.rank() == 0) value[0] = tag;
        tickets.push_back(comm.rank() == 0 ? mailbox.send(value, 1, tag) : mailbox.recv(value, 0, tag));
      }
      if (comm.rank() == first) comm.barrier();
      for (const anyccl_ticket ticket : tickets) mailbox.wait(ticket);
      EXPECT_TRUE(std::ranges::equal(values, std::views::iota(0, kMessages)));
    }
  });
}

TEST(Mailboxes, MessagesMoveWhileTheCallerDoesOtherThings) {
  with_mailboxes(2, [](Communicator& comm, Mailbox& mailbox) {
    std::vector<int> data(1 << 20, comm.rank());
    if (comm.rank() == 1) mailbox.wait(mailbox.send(data, 0));
    const anyccl_ticket ticket = comm.rank() == 0 ? mailbox.recv(data, 1) : 0;
    comm.barrier();
    if (comm.rank() == 1) return;
    EXPECT_TRUE(eventually([&] { return mailbox.test(ticket); }));
    EXPECT_EQ(mailbox.wait(ticket), 1);
    EXPECT_EQ(std::ranges::count(data, 1), std::ssize(data));
    EXPECT_THAT(error_of([&] { mailbox.wait(ticket); }), fails_with(ANYCCL_INVALID_ARGUMENT, {"has been waited for"}));
  });
}

TEST(Mailboxes, ThreadsShareOne) {
  with_mailboxes(2, [](Communicator& comm, Mailbox& mailbox) {
    std::vector<std::jthread> threads;
    threads.reserve(3);
    for (int tag = 0; tag < 3; ++tag) {
      threads.emplace_back([&, tag] {
        for (int round = 0; round < 100; ++round) {
          std::vector<int> data(tag == 0 ? 20'000 : 2, round % 2 == comm.rank() ? tag + round : -1);
          const int peer = 1 - comm.rank();
          mailbox.wait(round % 2 == comm.rank() ? mailbox.send(data, peer, tag) : mailbox.recv(data, peer, tag));
          ASSERT_EQ(std::ranges::count(data, tag + round), std::ssize(data));
        }
      });
    }
  });
}

TEST(Mailboxes, AReceiveFromAnyRankOutlastsThoseThatLeave) {
  with_mailboxes(3, [](Communicator& comm, Mailbox& mailbox) {
    std::array value = {comm.rank()};
    if (comm.rank() == 2) std::this_thread::sleep_for(400ms);
    if (comm.rank() != 0) return static_cast<void>(mailbox.wait(mailbox.send(value, 0)));
    for (int i = 0; i < 2; ++i) {
      const int sender = mailbox.wait(mailbox.recv(value, ANYCCL_ANY_RANK));
      EXPECT_THAT(value, Each(sender));
    }
    EXPECT_THAT(error_of([&] { mailbox.wait(mailbox.recv(value, ANYCCL_ANY_RANK)); }),
                fails_with(ANYCCL_PEER_LOST, {"lost ranks 1, 2", "peer=any"}));
  });
}

TEST(Mailboxes, AKilledRankIsNamed) {
  with_mailboxes(2,
                 [](Communicator& comm, Mailbox& mailbox) {
                   comm.barrier();
                   if (comm.rank() == 1) raise(SIGKILL);
                   std::vector<int> data(1 << 20);
                   const anyccl_ticket ticket = mailbox.send(data, 1);
                   EXPECT_TRUE(eventually([&] { return mailbox.test(ticket); }));
                   EXPECT_THAT(error_of([&] { mailbox.wait(ticket); }), fails_with(ANYCCL_PEER_LOST, {"lost rank 1"}));
                 },
                 {1});
}

TEST(Mailboxes, TheDeadlineCountsOnlyWhileWaitingAndNamesTheTags) {
  with_mailboxes(2, [](Communicator& comm, Mailbox& mailbox) {
    std::array value = {1};
    mailbox.set_timeout(0.1);
    if (comm.rank() == 1) mailbox.wait(mailbox.send(value, 0, 7));
    comm.barrier();
    if (comm.rank() == 0) {
      const anyccl_ticket ticket = mailbox.recv(value, 1, 8);
      std::this_thread::sleep_for(300ms);
      EXPECT_FALSE(mailbox.test(ticket));
      EXPECT_THAT(error_of([&] { mailbox.wait(ticket); }),
                  fails_with(ANYCCL_TIMEOUT, {"after 0.1 s", "waiting for rank 1", "waits for tag 8", "has tag 7"}));
    }
    comm.barrier();
  });
}

TEST(Mailboxes, BothEndsMustAgree) {
  with_mailboxes(2, [](Communicator& comm, Mailbox& mailbox) {
    std::vector<int> data(comm.rank() == 0 ? 1 << 20 : 5);
    EXPECT_THAT(error_of([&] { mailbox.send(data, ANYCCL_ANY_RANK); }),
                fails_with(ANYCCL_INVALID_ARGUMENT, {"peer -1"}));
    comm.barrier();
    EXPECT_THAT(error_of([&] { mailbox.wait(comm.rank() == 0 ? mailbox.send(data, 1) : mailbox.recv(data, 0)); }),
                fails_with(ANYCCL_MISMATCH, {"send(count=1048576", "recv(count=5"}));
  });
}

TEST(Mailboxes, ASendThatIsGivenUpIsNeverRead) {
  run_ranks(2, [](int rank) {
    Communicator comm;
    std::optional<Mailbox> mailbox(comm);
    std::vector<int> data(1 << 20);
    comm.barrier();
    if (rank == 0) {
      mailbox->send(data, 1);
      mailbox.reset();
    }
    comm.barrier();
    if (rank == 0) return;
    EXPECT_THAT(error_of([&] { mailbox->wait(mailbox->recv(data, 0)); }),
                fails_with(ANYCCL_ABORTED, {"rank 0 destroyed its mailbox"}));
  });
}

TEST(Mailboxes, NeedSharedMemory) {
  platform_named("nccl").run(1, [](Communicator& comm) {
    EXPECT_THAT(error_of([&] { const Mailbox mailbox(comm); }), fails_with(ANYCCL_UNSUPPORTED, {"vendor"}));
  });
}

}  // namespace
}  // namespace anyccl::test
