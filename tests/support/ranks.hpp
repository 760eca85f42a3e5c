// Runs test code in real processes.
#pragma once

#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <functional>
#include <string>
#include <vector>

#include "anyccl/anyccl.hpp"
#include "base/clock.hpp"
#include "base/descriptor.hpp"

namespace anyccl::test {

using namespace std::chrono_literals;

// Forks children. A child exits with 1 if one of its expectations failed. The destructor kills those still alive.
class Processes {
 public:
  Processes() = default;
  Processes(const Processes&) = delete;
  Processes& operator=(const Processes&) = delete;
  ~Processes();

  pid_t start(const std::function<void()>& body);
  // Waits for the child, and expects it to have passed.
  void join(pid_t pid);
  void join_all();
  // Kills the child if it is still alive, and ignores how it ended.
  void discard(pid_t pid);

 private:
  std::vector<pid_t> running_;
};

// Tests that load libraries or change the environment run in a child, so that they do not affect each other.
void in_child(const std::function<void()>& body);

// Gives a child the variables of a launcher.
void become_rank(const std::string& job, int rank, int size);

// Runs `body(rank)` in `size` children, as ranks of a new job. Those in `victims` may end in any way, or never.
void run_ranks(int size, const std::function<void(int)>& body, const std::vector<int>& victims = {});

// A value that forked children share with their parent.
template <class Value>
class Shared {
 public:
  Shared()
      : value_(new(mmap(nullptr, sizeof(Value), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) Value()) {}
  Shared(const Shared&) = delete;
  Shared& operator=(const Shared&) = delete;
  ~Shared() { munmap(value_, sizeof(Value)); }

  Value& operator*() const { return *value_; }
  Value* operator->() const { return value_; }

 private:
  Value* value_;
};

// An interrupt hook that runs a function once, the next time that its rank has waited for a while.
class WhileWaiting {
 public:
  // Returns the options with the hook set. This object must outlive their communicator.
  Options hooked(Options options = {});
  void run(std::function<void()> action) { action_ = std::move(action); }

 private:
  std::function<void()> action_;
};

// While this lives, the process cannot open a descriptor.
class OutOfDescriptors {
 public:
  OutOfDescriptors();
  OutOfDescriptors(const OutOfDescriptors&) = delete;
  OutOfDescriptors& operator=(const OutOfDescriptors&) = delete;
  ~OutOfDescriptors();

 private:
  rlimit limit_{};
  std::vector<base::Descriptor> taken_;
};

// Polls until `condition` holds. Returns false after a minute.
bool eventually(const std::function<bool()>& condition);

// The error that `action` throws; its status is ANYCCL_OK if it throws none.
Error error_of(const std::function<void()>& action);
// The thread's last error, for a call that returned `status`.
inline Error error_of(anyccl_status status) {
  return error_of([&] { check(status); });
}

// Matches an Error with that status, whose message holds all of `phrases`.
testing::Matcher<const Error&> fails_with(anyccl_status status, const std::vector<std::string>& phrases = {});

}  // namespace anyccl::test

namespace anyccl {
void PrintTo(const Error& error, std::ostream* stream);  // NOLINT(readability-identifier-naming)
}
