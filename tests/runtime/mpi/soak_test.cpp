// The soak of the mpi back end. At seeded random moments a rank makes the wrong call, aborts, is stopped or is killed,
// or the whole job is suspended. The number of faults is a tenth of ANYCCL_TEST_FAULTS (50), and
// ANYCCL_TEST_FIRST_FAULT is the seed of the first.
//
// The test starts jobs of two pretend hosts, and sends the signals. A job goes through one fault after another, so that
// whatever a fault leaves behind would reach the next communicators. Only a kill ends it.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <thread>

#include "base/descriptor.hpp"
#include "base/environment.hpp"
#include "base/hash.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "support/platform.hpp"
#include "support/shell.hpp"

namespace anyccl::test {
namespace {

constexpr int kSoakRanks = 4;
constexpr double kShortDeadline = 2;

enum class Harm { mismatch, abort, stop, suspend, kill };

struct Trial {
  explicit Trial(uint64_t trial_number) : number(trial_number) {}
  uint64_t random(uint64_t what, uint64_t below) const { return base::mix(base::mix(11, number), what) % below; }

  uint64_t number;
  // Any five faults from a multiple of ten on have each kind.
  Harm harm = std::array{Harm::mismatch, Harm::abort, Harm::stop,     Harm::suspend, Harm::kill,
                         Harm::abort,    Harm::abort, Harm::mismatch, Harm::abort,   Harm::mismatch}[number % 10];
  int victim = static_cast<int>(random(1, kSoakRanks));
  std::chrono::microseconds delay{random(2, uint64_t{500} << random(3, 8))};
};

// What the test and the ranks share, in a file. The counters go on through all trials of a job.
struct Board {
  static Board& in_file(const std::string& path) {
    const base::Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    if (ftruncate(file.get(), sizeof(Board)) != 0) throw std::runtime_error("cannot make " + path);
    return *static_cast<Board*>(mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0));
  }

  uint64_t first_trial;
  uint64_t trials;
  std::array<std::atomic<pid_t>, kSoakRanks> pids;
  std::atomic<uint64_t> started;  // The ranks that have created the trial's communicator.
  std::atomic<uint64_t> judged;   // The ranks that have checked its error.
  std::atomic<uint64_t> resumed;  // The trials whose signals have all been sent.
  std::atomic<uint64_t> checked_calls;
  std::atomic<bool> failed;
};

class SoakedRank {
 public:
  SoakedRank(Board& board, uint64_t index) : board_(board), index_(index), trial_(board.first_trial + index) {}

  void run() {
    std::jthread bystander;
    if (trial_.harm != Harm::kill) bystander = std::jthread([this] { stand_by(); });
    Communicator comm;
    const bool is_victim = comm.rank() == trial_.victim;
    board_.pids[static_cast<size_t>(comm.rank())] = getpid();
    if (trial_.harm != Harm::mismatch && trial_.harm != Harm::abort) comm.set_timeout(kShortDeadline);
    ++board_.started;
    await_all_ranks(board_.started);

    std::jthread aborter;
    if (is_victim && trial_.harm == Harm::abort) {
      aborter = std::jthread([&] {
        std::this_thread::sleep_for(trial_.delay);
        comm.abort();
      });
    }
    std::optional<Communicator> child;
    const Error error = error_of([&] {
      for (uint64_t step = 0; !is_over(comm); ++step) {
        if (is_victim && trial_.harm == Harm::mismatch && step == trial_.random(4, 12)) make_wrong_call(comm);
        take_step(comm, child, step);
      }
    });
    judge(error);
    if (testing::Test::HasFailure()) board_.failed = true;
    std::fflush(stdout);
    ++board_.judged;
    // A rank that destroyed its communicators now would be reported as lost.
    await_all_ranks(board_.judged);
  }

 private:
  void await_all_ranks(const std::atomic<uint64_t>& counter) const {
    if (!eventually([&] { return counter >= (index_ + 1) * kSoakRanks; })) _exit(1);
  }

  // Meanwhile another thread creates, splits and uses a communicator of its own, which no fault may disturb.
  void stand_by() {
    const auto work = [&] {
      Options options;
      options.id = "bystander";
      Communicator comm(options);
      std::optional<Communicator> child;
      for (uint64_t step = 1000; step < 1012; ++step) take_step(comm, child, step);
      comm.barrier();
    };
    EXPECT_THAT(error_of(work), fails_with(ANYCCL_OK));
  }

  // A suspension is no fault, so the ranks agree to end its trial once it is over.
  bool is_over(Communicator& comm) const {
    if (trial_.harm != Harm::suspend) return false;
    int over = board_.resumed > index_ ? 1 : 0;
    comm.all_reduce(std::span(&over, 1), ANYCCL_MAX);
    return over != 0;
  }

  void make_wrong_call(Communicator& comm) const {
    std::vector<float> data(1 + trial_.random(5, 20000));
    if (trial_.random(6, 2) == 0) comm.all_reduce(data);
    comm.barrier();
  }

  void take_step(Communicator& comm, std::optional<Communicator>& child, uint64_t step) {
    if (trial_.random(100 + 4 * step, 5) != 0) return call_and_check(comm, step);
    const auto color = static_cast<int>(trial_.random(step * kSoakRanks + static_cast<uint64_t>(comm.rank()), 2));
    child = comm.split(color, -comm.rank());
    call_and_check(*child, step);
  }

  static int input(int rank, uint64_t step, size_t index) {
    return static_cast<int>((step * 7 + index * 3 + static_cast<size_t>(rank) * 1009) % 100003);
  }

  void call_and_check(Communicator& comm, uint64_t step) {
    enum Kind { all_reduce, reduce_scatter, broadcast, all_gather, all_to_all, ring, kinds };
    const auto kind = static_cast<Kind>(trial_.random(101 + 4 * step, kinds));
    const size_t count = 1 + trial_.random(102 + 4 * step, uint64_t{4} << trial_.random(103 + 4 * step, 15));
    const int size = comm.size();
    const size_t whole = count * static_cast<size_t>(size);
    const size_t own_part = count * static_cast<size_t>(comm.rank());
    const int root = static_cast<int>(step % static_cast<uint64_t>(size));
    const int previous = (comm.rank() + size - 1) % size;

    // MPI may use the buffers of a failed call for as long as the process lives, so only success frees them.
    auto* const buffers = new std::pair(comm.alloc<int>(kind == reduce_scatter || kind == all_to_all ? whole : count),
                                        std::vector<int>(kind == all_gather || kind == all_to_all ? whole : count, -1));
    auto& [in, out] = *buffers;
    for (size_t i = 0; i < in.size(); ++i) in[i] = input(comm.rank(), step, i);
    if (kind == all_reduce) comm.all_reduce(in, out);
    if (kind == reduce_scatter) comm.reduce_scatter(in, out);
    if (kind == broadcast) comm.broadcast(in, out, root);
    if (kind == all_gather) comm.all_gather(in, out);
    if (kind == all_to_all) comm.all_to_all(in, out);
    if (kind == ring) {
      // A wrong collective against a receive is a deadlock and not a mismatch, so every step begins with a collective.
      int token = 0;
      comm.broadcast(std::span(&token, 1), 0);
      group([&] {
        comm.send(buffers->first, (comm.rank() + 1) % size);
        comm.recv(buffers->second, previous);
      });
    }

    for (size_t i = 0; i < out.size(); ++i) {
      int expected = 0;
      for (int rank = 0; kind <= reduce_scatter && rank < size; ++rank)
        expected += input(rank, step, i + (kind == reduce_scatter ? own_part : 0));
      if (kind == broadcast || kind == ring) expected = input(kind == ring ? previous : root, step, i);
      if (kind == all_gather || kind == all_to_all)
        expected = input(static_cast<int>(i / count), step, i % count + (kind == all_to_all ? own_part : 0));
      if (out[i] != expected) {
        ADD_FAILURE() << "a wrong result was reported as success in step " << step;
        break;
      }
    }
    delete buffers;
    ++board_.checked_calls;
  }

  void judge(const Error& error) const {
    switch (trial_.harm) {
      case Harm::mismatch:
        EXPECT_THAT(error, fails_with(ANYCCL_MISMATCH));
        break;
      case Harm::abort:
        EXPECT_THAT(error, fails_with(ANYCCL_ABORTED, {base::concat("rank ", trial_.victim)}));
        break;
      case Harm::stop:
        EXPECT_THAT(error, fails_with(ANYCCL_TIMEOUT));
        break;
      case Harm::suspend:
        EXPECT_THAT(error, fails_with(ANYCCL_OK));
        break;
      case Harm::kill:
        // A death is noticed only by a rank of the same host that waits for it.
        EXPECT_THAT(error.status(), testing::AnyOf(ANYCCL_PEER_LOST, ANYCCL_TIMEOUT)) << error.what();
        break;
    }
  }

  Board& board_;
  uint64_t index_;
  Trial trial_;
};

// This is what the soak's jobs run.
TEST(SoakedJob, GoesThroughItsTrials) {
  Board& board = Board::in_file(base::environment("ANYCCL_TEST_BOARD").value());
  for (uint64_t index = 0; index < board.trials; ++index) {
    SCOPED_TRACE(base::concat("fault ", board.first_trial + index));
    SoakedRank(board, index).run();
  }
  if (HasFailure()) board.failed = true;
}

class SoakJob {
 public:
  SoakJob(uint64_t first_trial, uint64_t end) {
    board_.first_trial = first_trial;
    do {
      ends_in_kill_ = Trial(first_trial + board_.trials++).harm == Harm::kill;
    } while (!ends_in_kill_ && first_trial + board_.trials < end);

    // With recovery on, mpirun does not end the job when a rank dies. Without single-copy transfers, a message needs
    // both of its ends to run, as it does on a network.
    const std::string script = base::concat(
        "exec mpirun --allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 --mca pml ob1",
        " --mca btl self,vader --mca btl_vader_single_copy_mechanism none --mca btl_vader_backing_directory $TMPDIR",
        " --mca orte_enable_recovery ", ends_in_kill_ ? 1 : 0, " -n ", kSoakRanks,
        " sh -c 'ANYCCL_HOST_ID=host$((OMPI_COMM_WORLD_RANK < ", 1 + Trial(first_trial + 1).random(7, kSoakRanks - 1),
        ")) exec \"$0\" --gtest_filter=SoakedJob.* --gtest_brief=1' \"$0\"");
    launcher_ = base::spawn({.arguments = {"sh", "-c", script, std::filesystem::read_symlink("/proc/self/exe")},
                             .environment = {{"ANYCCL_TEST_BOARD", folder_ / "board"},
                                             {"ANYCCL_TIMEOUT", "50"},
                                             {"TMPDIR", folder_.path()}},
                             .prepare = nullptr});
  }
  SoakJob(const SoakJob&) = delete;
  SoakJob& operator=(const SoakJob&) = delete;
  ~SoakJob() {
    if (launcher_ != 0) {
      signal_ranks(SIGKILL);
      kill(launcher_, SIGKILL);
      waitpid(launcher_, nullptr, 0);
    }
    munmap(&board_, sizeof board_);
  }

  const Board& board() const { return board_; }

  void run() {
    for (uint64_t index = 0; index < board_.trials && !testing::Test::HasFailure(); ++index) run_trial(index);
    if (ends_in_kill_ || testing::Test::HasFailure()) return;
    int status = 0;
    waitpid(std::exchange(launcher_, 0), &status, 0);
    EXPECT_EQ(status, 0) << "mpirun failed a job that had got over its faults";
  }

 private:
  void signal_ranks(int signal) const {
    for (const std::atomic<pid_t>& pid : board_.pids) {
      if (pid != 0) kill(pid, signal);
    }
  }

  void run_trial(uint64_t index) {
    const Trial trial(board_.first_trial + index);
    SCOPED_TRACE(base::concat("fault ", trial.number, ": harm ", static_cast<int>(trial.harm), " to rank ",
                              trial.victim, " after ", trial.delay.count(), " us"));
    const uint64_t all = (index + 1) * kSoakRanks;
    ASSERT_TRUE(eventually([&] { return board_.started >= all; }));
    std::this_thread::sleep_for(trial.delay);
    std::atomic<pid_t>& victim = board_.pids[static_cast<size_t>(trial.victim)];
    if (trial.harm == Harm::suspend) {
      signal_ranks(SIGSTOP);
      std::this_thread::sleep_for(std::chrono::duration<double>(kShortDeadline + 1));
      signal_ranks(SIGCONT);
    }
    if (trial.harm == Harm::kill) kill(victim.exchange(0), SIGKILL);
    if (trial.harm == Harm::stop) {
      kill(victim, SIGSTOP);
      EXPECT_TRUE(eventually([&] { return board_.judged >= all - 1; }));
      kill(victim, SIGCONT);
    }
    ++board_.resumed;
    EXPECT_TRUE(eventually([&] { return board_.judged >= all - (trial.harm == Harm::kill ? 1 : 0); }));
    EXPECT_FALSE(board_.failed);
  }

  TemporaryFolder folder_;
  Board& board_ = Board::in_file(folder_ / "board");
  bool ends_in_kill_ = false;
  pid_t launcher_ = 0;
};

TEST(Soak, FaultsAcrossHostsEndInTheRightErrorAndDisturbNoOtherCommunicator) {
  const uint64_t first = number_in("ANYCCL_TEST_FIRST_FAULT", 0);
  const uint64_t end = first + (number_in("ANYCCL_TEST_FAULTS", 50) + 9) / 10;
  uint64_t next = first;
  uint64_t checked_calls = 0;
  while (next < end && !HasFailure()) {
    SoakJob job(next, end);
    job.run();
    next += job.board().trials;
    checked_calls += job.board().checked_calls;
  }
  std::printf("%lu faults on the mpi back end, %lu calls checked\n", next - first, checked_calls);
}

}  // namespace
}  // namespace anyccl::test
