#include "support/ranks.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "base/process.hpp"

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/lsan_interface.h>
#endif

#if defined(__SANITIZE_THREAD__)
// glibc frees a finished thread's storage, and allocates the record of a library that it loads, under locks of its own.
// The sanitizer cannot see those locks.
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_suppressions() {
  return "race:_dl_deallocate_tls\nrace:_dl_new_object\n";
}
#endif

namespace anyccl::test {
namespace {

// This is far longer than any test needs. It only turns a hang into a failure.
constexpr auto kHang = 600s;

bool poll_until(const std::function<bool()>& condition, base::Clock::duration limit) {
  const base::Clock::time_point start = base::Clock::now();
  while (!condition()) {
    const base::Clock::duration waited = base::Clock::now() - start;
    if (waited > limit) return false;
    std::this_thread::sleep_for(std::clamp<base::Clock::duration>(waited / 10, 200us, 20ms));
  }
  return true;
}

int failures_so_far() {
  const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
  int failures = 0;
  for (int i = 0; i < result.total_part_count(); ++i) failures += result.GetTestPartResult(i).failed() ? 1 : 0;
  return failures;
}

}  // namespace

Processes::~Processes() {
  while (!running_.empty()) discard(running_.back());
}

pid_t Processes::start(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t pid = fork();
  if (pid != 0) return running_.emplace_back(pid);

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const int inherited_failures = failures_so_far();
  try {
    body();
  } catch (const std::exception& error) {
    ADD_FAILURE() << "exception in process " << getpid() << ": " << error.what();
  }
#if defined(__SANITIZE_ADDRESS__)
  __lsan_do_leak_check();
#endif
  std::fflush(nullptr);
  _exit(failures_so_far() > inherited_failures ? 1 : 0);
}

void Processes::join(pid_t pid) {
  int status = 0;
  ASSERT_TRUE(poll_until([&] { return waitpid(pid, &status, WNOHANG) == pid; }, kHang))
      << "process " << pid << " hangs";
  std::erase(running_, pid);
  EXPECT_EQ(status, 0) << "process " << pid << " " << base::describe_end(status);
}

void Processes::join_all() {
  for (const pid_t pid : std::vector(running_)) join(pid);
}

void Processes::discard(pid_t pid) {
  kill(pid, SIGKILL);
  waitpid(pid, nullptr, 0);
  std::erase(running_, pid);
}

void in_child(const std::function<void()>& body) {
  Processes processes;
  processes.join(processes.start(body));
}

void become_rank(const std::string& job, int rank, int size) {
  setenv("ANYCCL_JOB_ID", job.c_str(), 1);
  setenv("RANK", std::to_string(rank).c_str(), 1);
  setenv("WORLD_SIZE", std::to_string(size).c_str(), 1);
  setenv("ANYCCL_TIMEOUT", "120", 0);
}

void run_ranks(int size, const std::function<void(int)>& body, const std::vector<int>& victims) {
  const std::string job = unique_id();
  Processes processes;
  std::vector<pid_t> survivors;
  for (int rank = 0; rank < size; ++rank) {
    const pid_t pid = processes.start([&] {
      become_rank(job, rank, size);
      SCOPED_TRACE("rank " + std::to_string(rank) + " of " + std::to_string(size));
      body(rank);
    });
    if (std::ranges::count(victims, rank) == 0) survivors.push_back(pid);
  }
  for (const pid_t pid : survivors) processes.join(pid);
}

Options WhileWaiting::hooked(Options options) {
  options.interrupted_context = this;
  options.interrupted = [](void* self) {
    if (const auto action = std::exchange(static_cast<WhileWaiting*>(self)->action_, nullptr)) action();
    return 0;
  };
  return options;
}

// poll() refuses more descriptors than the limit. So the limit is not made 0, and is used up instead.
OutOfDescriptors::OutOfDescriptors() {
  getrlimit(RLIMIT_NOFILE, &limit_);
  const rlimit low = {256, limit_.rlim_max};
  setrlimit(RLIMIT_NOFILE, &low);
  for (int fd = dup(STDERR_FILENO); fd >= 0; fd = dup(STDERR_FILENO)) taken_.emplace_back(fd);
}

OutOfDescriptors::~OutOfDescriptors() { setrlimit(RLIMIT_NOFILE, &limit_); }

bool eventually(const std::function<bool()>& condition) { return poll_until(condition, 60s); }

Error error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  return {ANYCCL_OK, "no error"};
}

testing::Matcher<const Error&> fails_with(anyccl_status status, const std::vector<std::string>& phrases) {
  std::vector<testing::Matcher<const Error&>> parts = {testing::Property("status", &Error::status, status)};
  for (const std::string& phrase : phrases) {
    parts.push_back(
        testing::ResultOf([](const Error& error) { return std::string(error.what()); }, testing::HasSubstr(phrase)));
  }
  return testing::AllOfArray(parts);
}

}  // namespace anyccl::test

void anyccl::PrintTo(const Error& error, std::ostream* stream) {
  *stream << anyccl_status_name(error.status()) << ": " << error.what();
}
