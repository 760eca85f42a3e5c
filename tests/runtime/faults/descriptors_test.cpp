// What a program does with descriptors must harm neither anyccl nor the program's own files.
#include <fcntl.h>

#include <csignal>
#include <thread>

#include "base/files.hpp"
#include "base/text.hpp"
#include "support/platform.hpp"
#include "support/shell.hpp"

namespace anyccl::test {
namespace {

TEST(Descriptors, OursNeverTakeTheNumbersOfClosedStandardStreams) {
  const TemporaryFolder folder;
  run_ranks(2, [&](int) {
    setenv("ANYCCL_TRACE", (folder / "trace").c_str(), 1);
    setenv("ANYCCL_LOG", (folder / "log").c_str(), 1);
    for (const int stream : {0, 1, 2}) close(stream);
    Communicator comm;
    Communicator child = *comm.split(0);
    for (const int stream : {0, 1, 2}) EXPECT_EQ(fcntl(stream, F_GETFD), -1);
    expect_working(child, 2);
  });
}

TEST(Descriptors, AFileThatHasTakenTheNumberOfOneOfOursIsLeftAlone) {
  const TemporaryFolder folder;
  run_ranks(2, [&](int rank) {
    setenv("ANYCCL_TRACE", (folder / "trace").c_str(), 1);
    const std::string content(16 << 20, 'x');
    constexpr int kLast = 40;
    {
      Communicator comm;
      const Buffer<int> in = upload(comm, std::vector(1 << 16, 1));
      if (rank == 1) {
        base::replace_file(folder / "own", content);
        const int own = open((folder / "own").c_str(), O_RDWR);
        for (int fd = 3; fd <= kLast; ++fd) dup2(own, fd);
      }
      // Rank 0 looks for dead peers meanwhile.
      if (rank == 1) std::this_thread::sleep_for(300ms);
      comm.barrier();
      std::vector<int> out(in.size());
      const auto map_the_peers_buffer = [&] {
        comm.all_reduce(in, out);
        comm.barrier();
      };
      EXPECT_THAT(error_of(map_the_peers_buffer), fails_with(ANYCCL_SYSTEM_ERROR, {"has closed the descriptor"}));
    }
    if (rank == 0) return;
    for (int fd = 3; fd <= kLast; ++fd) EXPECT_NE(fcntl(fd, F_GETFD), -1) << fd;
    EXPECT_TRUE(base::read_file(folder / "own") == content);
  });
}

TEST(Descriptors, ARankThatHasClosedOursStillSeesADeath) {
  const Shared<std::atomic<bool>> closed;
  const auto body = [&](int rank) {
    Communicator comm;
    if (rank == 1) {
      eventually([&] { return closed->load(); });
      raise(SIGKILL);
    }
    for (const int fd : shared_memory_descriptors()) close(fd);
    EXPECT_EQ(anyccl_comm_status(comm.get()), ANYCCL_OK);
    *closed = true;
    EXPECT_THAT(error_of([&] { comm.barrier(); }), fails_with(ANYCCL_PEER_LOST, {"lost rank 1"}));
  };
  run_ranks(2, body, {1});
}

TEST(Descriptors, ClosingCopiesOfOursDoesNotMakeARankDead) {
  run_ranks(2, [](int rank) {
    Communicator comm;
    if (rank == 1) {
      for (const int fd : shared_memory_descriptors()) {
        close(dup(fd));
        close(open(base::concat("/proc/self/fd/", fd).c_str(), O_RDONLY));
      }
      std::this_thread::sleep_for(400ms);
    }
    // This is large enough for a copy through the kernel, which needs the peer's pid.
    std::vector<int> data(1 << 18, rank);
    rank == 1 ? comm.send(data, 0) : comm.recv(data, 1);
    EXPECT_EQ(data.back(), 1);
    EXPECT_EQ(anyccl_comm_status(comm.get()), ANYCCL_OK);
    comm.barrier();
  });
}

}  // namespace
}  // namespace anyccl::test
