#include "drop_in/library/faults.hpp"

#include <mutex>
#include <set>

#include "base/environment.hpp"
#include "base/stopwatch.hpp"
#include "base/threads.hpp"
#include "drop_in/library/report.hpp"
#include "drop_in/say.hpp"

namespace anyccl::drop_in {
namespace {

using namespace std::chrono_literals;

constexpr auto kWaitForFirstQuestion = 1s;
constexpr auto kWaitForNextQuestion = 5s;
constexpr double kSecondsOfSlowEnding = 60;

std::atomic<const char*> last_error = nullptr;

// Returns a copy of the line that lasts as long as the process.
const char* say_and_keep(const std::string& line) {
  static std::mutex mutex;
  static auto* const said = new std::set<std::string>;
  const std::lock_guard lock(mutex);
  const auto [kept, is_new] = said->insert(line);
  if (is_new) say(line);
  return kept->c_str();
}

[[noreturn]] void end_process(const char* reason) {
  say(base::concat("ending the process, because ", reason));
  flush_report();
  _exit(1);
}

}  // namespace

void say_once(const std::string& line) { say_and_keep(line); }

int report_error(anyccl_status status, const std::string& message) {
  last_error.store(say_and_keep(message));
  if (status == ANYCCL_UNSUPPORTED) return kInvalidArgument;  // Only after this does NCCL's communicator still work.
  if (status == ANYCCL_MISMATCH || status == ANYCCL_INVALID_ARGUMENT) return kInvalidUsage;
  return status == ANYCCL_PEER_LOST || status == ANYCCL_TIMEOUT || status == ANYCCL_ABORTED ? kRemoteError
                                                                                            : kSystemError;
}

const char* own_last_error() { return last_error.load(); }

void forget_last_error() { last_error.store(nullptr); }

std::promise<void> watch_ending(const char* function) {
  const double timeout = base::parse_number<double>(base::environment("ANYCCL_TIMEOUT").value_or("")).value_or(0);
  const double seconds = timeout > 0 ? std::min(timeout, kSecondsOfSlowEnding) : kSecondsOfSlowEnding;
  std::promise<void> returned;
  base::start_background_thread("anyccl-ending", [=, result = returned.get_future()] {
    if (result.wait_for(base::from_seconds(seconds)) == std::future_status::timeout)
      say(base::concat("pid ", getpid(), " has waited ", seconds, " s in the library's ", function,
                       ", which can need the same call from all ranks of the host; one may be late, or may have "
                       "aborted or exited"));
  });
  return returned;
}

FaultGuard::FaultGuard() {
  const std::string name(base::trim(base::environment("ANYCCL_ON_FAULT").value_or("raise-or-exit")));
  if (name == "exit") {
    policy_ = Policy::exit;
  } else if (name == "raise" || name == "defer") {
    policy_ = Policy::never_exit;
  } else if (name != "raise-or-exit") {
    throw std::runtime_error("ANYCCL_ON_FAULT is '" + name + "'; expected one of raise-or-exit, raise, exit, defer");
  }
}

void FaultGuard::handle(void* context, const anyccl_fault* fault) try {
  auto& self = *static_cast<FaultGuard*>(context);
  say_once(fault->message);
  flush_report();
  if (self.is_collected_.load() && fault->status == ANYCCL_ABORTED) return;
  if (self.policy_ == Policy::exit) end_process("ANYCCL_ON_FAULT is 'exit'");
  if (self.policy_ == Policy::exit_unless_collected)
    base::start_background_thread("anyccl-fault", [guard = self.shared_from_this()] { guard->await_collection(); });
} catch (const std::exception&) {
  _exit(1);
}

void FaultGuard::await_collection() const {
  for (base::Stopwatch waited; !is_collected_.load(); std::this_thread::sleep_for(10ms)) {
    if (waited.read() >= (has_asked_.load() ? kWaitForNextQuestion : kWaitForFirstQuestion))
      end_process(
          "the program has not asked for this fault, and the results on the GPU will never come (ANYCCL_ON_FAULT=raise "
          "would let it wait)");
  }
}

}  // namespace anyccl::drop_in
