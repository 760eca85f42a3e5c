// At seeded random moments, a rank is killed, is stopped, exits, aborts or makes the wrong call, sometimes just after
// the whole job has been suspended. Meanwhile the ranks run collectives, split, allocate and free, and may do the same
// on a second thread. ANYCCL_TEST_FAULTS is the number of faults (40), and ANYCCL_TEST_FIRST_FAULT is the seed of the
// first.
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "base/environment.hpp"
#include "base/files.hpp"
#include "base/hash.hpp"
#include "support/platform.hpp"

namespace anyccl::test {
namespace {

using base::Clock;

constexpr auto kDeadline = 2s;

// The first three are signals from outside.
enum class Harm { kill, exit, stop, mismatch, abort };

struct Trial {
  explicit Trial(uint64_t number) : seed(base::mix(7, number)) {}
  uint64_t random(uint64_t what, uint64_t below) const { return base::mix(seed, what) % below; }

  uint64_t seed;
  int size = 2 + static_cast<int>(random(1, 4));
  int victim = static_cast<int>(random(2, static_cast<uint64_t>(size)));
  Harm harm = std::array{Harm::kill, Harm::kill,     Harm::kill,     Harm::abort,
                         Harm::exit, Harm::mismatch, Harm::mismatch, Harm::stop}[random(3, 8)];
  bool victim_survives = harm >= Harm::mismatch;
  Platform platform = platform_named(
      std::array{"shm", "shm_spread", "shm_staged", "shm_single_copy", "shm_alloc", "nccl"}[random(4, 6)]);
  // The fault comes at any time from before creation until well into the calls.
  std::chrono::microseconds delay{random(5, uint64_t{500} << random(6, 8))};
  bool shrinks = random(7, 3) == 0;
  bool has_second_thread = random(9, 3) == 0;
  bool suspends = !victim_survives && random(10, 12) == 0;
};

struct Scoreboard {
  std::atomic<int> started;
  std::atomic<int> judged;
  std::atomic<Clock::time_point> harmed_at;
  std::atomic<Clock::duration> slowest_notice;
  std::atomic<uint64_t> checked_calls;
};

size_t open_descriptors() {
  return static_cast<size_t>(std::ranges::count_if(base::find_paths("/proc/self/fd", "*"), [](const std::string& fd) {
    std::error_code ignored;
    return std::filesystem::read_symlink(fd, ignored).string().find("fake-fabric") == std::string::npos;
  }));
}

class SoakedRank {
 public:
  SoakedRank(const Trial& trial, Scoreboard& board, int rank) : trial_(trial), board_(board), rank_(rank) {}

  void run() {
    Options options = trial_.platform.set_up(rank_);
    options.timeout = base::to_seconds(kDeadline);
    const size_t descriptors = open_descriptors();
    if (trial_.harm == Harm::exit) std::signal(SIGUSR1, [](int) { _exit(0); });
    ++board_.started;
    while (board_.started <= trial_.size) std::this_thread::yield();
    {
      Workload main;
      Workload second;
      {
        std::jthread thread;
        if (trial_.has_second_thread) thread = std::jthread([&] { run_beside(second); });
        const Error error = error_of([&] { run_until_fault(main, options); });
        judge(error, main);
      }
      // A rank that left or shrank its communicators now would cause a fault of its own.
      ++board_.judged;
      EXPECT_TRUE(eventually([&] { return board_.judged >= trial_.size - (trial_.victim_survives ? 0 : 1); }));
      // Creation fails if the victim dies before the others have seen it. There is then nothing to shrink.
      if (main.comm && trial_.shrinks) go_on(*main.comm);
    }
    EXPECT_TRUE(eventually([&] { return open_descriptors() <= descriptors; })) << "a descriptor has leaked";
  }

 private:
  struct Workload {
    std::optional<Communicator> comm;
    std::optional<Communicator> child;
    bool in_child = false;
  };

  void run_until_fault(Workload& work, const Options& options) {
    work.comm.emplace(options);
    std::jthread aborter;
    if (trial_.harm == Harm::abort && rank_ == trial_.victim) {
      aborter = std::jthread([&] {
        std::this_thread::sleep_for(trial_.delay);
        work.comm->abort();
      });
    }
    for (uint64_t step = 0;; ++step) take_step(work, step, true);
  }

  // Only the death or the stopping of a process may disturb this communicator.
  void run_beside(Workload& work) {
    Options options;
    options.id = "second thread";
    options.timeout = base::to_seconds(kDeadline);
    const Error error = error_of([&] {
      work.comm.emplace(options);
      for (uint64_t step = 1000; step < 1020 || !trial_.victim_survives; ++step) take_step(work, step, false);
    });
    if (!trial_.victim_survives) return judge(error, work);
    EXPECT_THAT(error, fails_with(ANYCCL_OK));
  }

  void take_step(Workload& work, uint64_t step, bool may_err) {
    call_and_check(*work.comm, step, may_err);
    const uint64_t extra = trial_.random(base::mix(1, step), 12);
    if (extra == 0 && std::string_view(work.comm->device()) == "cpu") {
      SymmetricHeap heap(*work.comm, 1 << 16);
      EXPECT_EQ(std::exchange(heap.alloc<int>(1)[0], 1), 0);
    }
    if (extra == 1 || extra == 2) {
      const auto color = static_cast<int>(trial_.random(base::mix(step, static_cast<uint64_t>(rank_)), 2));
      work.child = work.comm->split(color, -rank_);
      work.in_child = true;
      call_and_check(*work.child, step, false);
      work.in_child = false;
    }
  }

  int input(int rank, uint64_t step, size_t index) const {
    return static_cast<int>((step * 7 + index * 3 + static_cast<size_t>(rank) * 1009) % 100003);
  }

  void call_and_check(Communicator& comm, uint64_t step, bool may_err) {
    const auto size = static_cast<size_t>(comm.size());
    const uint64_t kind = trial_.random(100 + 2 * step, 4);
    size_t count =
        1 + trial_.random(101 + 2 * step, uint64_t{4} << trial_.random(step, trial_.platform.tuning.empty() ? 16 : 10));
    if (may_err && trial_.harm == Harm::mismatch && rank_ == trial_.victim && step == trial_.random(8, 30))
      count = count % 2 == 0 ? 0 : count * 50;

    std::vector<int> in(kind == 3 ? count * size : count);
    std::vector<int> out(kind >= 2 ? count * size : count, -1);
    for (size_t i = 0; i < in.size(); ++i) in[i] = input(comm.rank(), step, i);
    const bool allocates =
        std::string_view(comm.device()) != "cpu" || trial_.platform.buffers == Buffers::from_anyccl || step % 5 == 0;
    const Buffer<int> own_in = allocates ? upload(comm, in) : Buffer<int>();
    const Buffer<int> own_out = allocates ? upload(comm, out) : Buffer<int>();
    const Input source = allocates ? Input(own_in) : Input(in);
    const Output target = allocates ? Output(own_out) : Output(out);
    const int root = static_cast<int>(step % size);
    if (kind == 0) comm.all_reduce(source, target);
    if (kind == 1) comm.broadcast(source, target, root);
    if (kind == 2) comm.all_gather(source, target);
    if (kind == 3) comm.all_to_all(source, target);
    if (allocates) out = download(comm, own_out);

    for (size_t i = 0; i < out.size(); ++i) {
      int expected = 0;
      for (int rank = 0; kind == 0 && rank < comm.size(); ++rank) expected += input(rank, step, i);
      if (kind == 1) expected = input(root, step, i);
      if (kind >= 2)
        expected = input(static_cast<int>(i / count), step,
                         i % count + (kind == 3 ? static_cast<size_t>(comm.rank()) * count : 0));
      if (out[i] != expected)
        throw std::runtime_error(base::concat("a wrong result was reported as success in step ", step));
    }
    ++board_.checked_calls;
  }

  void judge(const Error& error, const Workload& work) {
    if (error.status() == ANYCCL_PEER_LOST) {
      const Clock::duration notice = Clock::now() - board_.harmed_at.load();
      for (Clock::duration slowest = board_.slowest_notice; notice > slowest;)
        board_.slowest_notice.compare_exchange_weak(slowest, notice);
    }
    if (!work.comm && !trial_.victim_survives) {
      // A rank that dies before it joins cannot be told from a late one, and one that arrives after the others have
      // given up finds nobody.
      EXPECT_THAT(error.status(), testing::AnyOf(ANYCCL_PEER_LOST, ANYCCL_TIMEOUT)) << error.what();
      return;
    }
    constexpr std::array kStatuses = {ANYCCL_PEER_LOST, ANYCCL_PEER_LOST, ANYCCL_TIMEOUT, ANYCCL_MISMATCH,
                                      ANYCCL_ABORTED};
    EXPECT_THAT(error, fails_with(kStatuses[static_cast<size_t>(trial_.harm)]));
    // The ranks of a child have other numbers.
    if (work.in_child) return;
    EXPECT_THAT(error.ranks(), testing::Contains(trial_.victim)) << error.what();
  }

  void go_on(Communicator& comm) {
    Communicator survivors = comm.shrink();
    EXPECT_EQ(survivors.size(), trial_.size - (trial_.victim_survives ? 0 : 1));
    for (uint64_t step = 0; step < 5; ++step) call_and_check(survivors, step, false);
  }

  const Trial& trial_;
  Scoreboard& board_;
  int rank_;
};

void run_trial(const Trial& trial, Scoreboard& board) {
  board.started = 0;
  board.judged = 0;
  const std::string job = unique_id();
  Processes processes;
  std::vector<pid_t> pids;
  pids.reserve(static_cast<size_t>(trial.size));
  for (int rank = 0; rank < trial.size; ++rank) {
    pids.push_back(processes.start([&] {
      become_rank(job, rank, trial.size);
      SoakedRank(trial, board, rank).run();
    }));
  }
  ASSERT_TRUE(eventually([&] { return board.started == trial.size; }));
  ++board.started;
  const pid_t victim = pids[static_cast<size_t>(trial.victim)];
  if (!trial.victim_survives) {
    std::this_thread::sleep_for(trial.delay);
    if (trial.suspends) {
      for (const pid_t pid : pids) kill(pid, SIGSTOP);
      std::this_thread::sleep_for(kDeadline + 200ms);
      for (const pid_t pid : pids) kill(pid, SIGCONT);
      std::this_thread::sleep_for(trial.delay);
    }
    board.harmed_at = Clock::now();
    kill(victim, std::array{SIGKILL, SIGUSR1, SIGSTOP}[static_cast<size_t>(trial.harm)]);
    std::erase(pids, victim);
  }
  for (const pid_t pid : pids) processes.join(pid);
}

TEST(Soak, FaultsAtRandomMomentsEndInTheRightErrorAndLeaveNothing) {
  const auto our_files = [] {
    return base::find_paths("/dev/shm", "*anyccl*").size() + base::find_paths(".", "*anyccl*").size();
  };
  const size_t files = our_files();
  const uint64_t first = number_in("ANYCCL_TEST_FIRST_FAULT", 0);
  const Shared<Scoreboard> board;
  int trials = 0;
  for (uint64_t number = first; number < first + number_in("ANYCCL_TEST_FAULTS", 40) && !HasFailure(); ++number) {
    if (number != first && !in_sample(number)) continue;
    const Trial trial(number);
    SCOPED_TRACE(base::concat("fault ", number, ": harm ", static_cast<int>(trial.harm), " to rank ", trial.victim,
                              " of ", trial.size, " on ", trial.platform.name, " after ", trial.delay.count(), " us"));
    run_trial(trial, *board);
    ++trials;
  }
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1) << "a process has leaked";
  EXPECT_EQ(our_files(), files);
  std::printf("%d faults, %lu calls checked; the slowest report of a lost rank took %.2f s\n", trials,
              board->checked_calls.load(), base::to_seconds(board->slowest_notice));
}

}  // namespace
}  // namespace anyccl::test
