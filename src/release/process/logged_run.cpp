#include "release/process/logged_run.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include <array>
#include <cmath>
#include <csignal>
#include <filesystem>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/hash.hpp"
#include "release/files/mapped_file.hpp"
#include "release/process/capture.hpp"
#include "release/support/lists.hpp"
#include "release/support/secrets.hpp"

namespace anyccl::release {
namespace {

// The script of the group's leader. It does what ProcessGroup::send does, for the case that this process has died. Its
// arguments are the session id and the environment variable that marks the command's descendants.
constexpr const char* kLeaderScript = R"sh(
  marked() {
    grep -lE "\) . [0-9]+ [0-9]+ $1 " /proc/[0-9]*/stat | sed 's/stat$/environ/' | xargs -r grep -lzxF "$2" | cut -d/ -f3
  }
  read -r _; kill -TERM 0 $(marked "$@"); sleep 1; kill -KILL $(marked "$@") 0
)sh";

// The group's leader is a shell that waits on a pipe from this process, and kills the group when the pipe closes. So
// even `kill -9` on this process cannot leave one test running beside the next. Programs such as `timeout` leave the
// group. They are found among the processes of this session by an environment variable that only the command's
// descendants have.
class ProcessGroup {
 public:
  ProcessGroup(int nowhere, int lock) {
    auto [from_us, to_leader] = base::make_pipe();
    lifeline_ = std::move(to_leader);
    leader_ = base::spawn({{"/bin/sh", "-c", kLeaderScript, "sh", base::concat(getsid(0)), mark_ + "=1"},
                           {},
                           from_us.get(),
                           lock >= 0 ? lock : nowhere,
                           nowhere,
                           [] {
                             setpgid(0, 0);
                             for (const int number : {SIGHUP, SIGINT, SIGTERM}) std::signal(number, SIG_IGN);
                           }});
  }
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  ~ProcessGroup() {
    kill(-leader_, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(leader_, nullptr, 0));
  }

  pid_t id() const { return leader_; }
  Variables marked(Variables variables) const {
    variables[mark_] = "1";
    return variables;
  }

  void send(int signal) const {
    kill(-leader_, signal);
    for (const std::filesystem::path folder : base::find_paths("/proc", "[0-9]*")) {
      const pid_t pid = base::parse_number<pid_t>(folder.filename().string()).value_or(0);
      if (pid <= 0 || getsid(pid) != getsid(0) || getpgid(pid) == leader_) continue;
      if (has(base::split(base::read_file(folder / "environ").value_or(""), '\0'), mark_ + "=1")) kill(pid, signal);
    }
  }

 private:
  std::string mark_ = base::concat("ANYCCL_RUN_", base::random_token());
  base::Descriptor lifeline_;
  pid_t leader_;
};

// Writes a command's output to its log file. If the output is very long, only its start and its end are kept.
class Log {
 public:
  explicit Log(const LoggedRun& run)
      : run_(run), file_(open(run.log.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
    if (!file_) base::throw_errno("cannot write ", run.log);
  }

  // Reads once from the pipe, and returns the number of bytes read.
  size_t take_from(int pipe) {
    const ssize_t size = TEMP_FAILURE_RETRY(::read(pipe, block_.data(), block_.size()));
    if (size <= 0) return 0;
    pending_.append(block_.data(), static_cast<size_t>(size));
    // Pass on only whole lines, because a secret could be split between two reads but not between two lines.
    pass_on(pending_.size() > kLastPart ? pending_.size() : pending_.find_last_of("\r\n") + 1);
    return static_cast<size_t>(size);
  }

  void finish(const std::string& remark) {
    if (!remark.empty()) pending_ += (pending_.empty() ? "" : "\n") + remark + "\n";
    pass_on(pending_.size());
    if (!last_part_.empty())
      write("\nanyccl: the output is too long, and a part of it may be left out here\n" + last_part_);
  }

 private:
  static constexpr size_t kFirstPart = size_t{256} << 20;
  static constexpr size_t kLastPart = size_t{1} << 20;

  void pass_on(size_t size) {
    const std::string text = without_secrets(pending_.substr(0, size));
    pending_.erase(0, size);
    if (run_.echo) run_.echo(text);
    if (written_ < kFirstPart) return write(text);
    last_part_ += text;
    if (last_part_.size() > 2 * kLastPart) last_part_.erase(0, last_part_.size() - kLastPart);
  }

  void write(std::string_view text) {
    if (!base::write_all(file_.get(), text)) base::throw_errno("cannot write ", run_.log);
    written_ += text.size();
  }

  const LoggedRun& run_;
  base::Descriptor file_;
  std::array<char, 65536> block_{};
  std::string pending_;
  std::string last_part_;
  size_t written_ = 0;
};

}  // namespace

std::string ProcessExit::describe() const {
  return timed_out ? base::concat("timed out after ", std::round(seconds * 10) / 10, " s")
                   : base::describe_end(wait_status);
}

ProcessExit run_logged(const LoggedRun& run) {
  constexpr double kSecondsToCleanUp = 2;
  Log log(run);
  const base::Descriptor nowhere(open("/dev/null", O_RDWR | O_CLOEXEC));
  const base::Descriptor folder(open(run.folder.empty() ? "." : run.folder.c_str(), O_PATH | O_CLOEXEC));
  if (!folder) base::throw_errno("cannot enter ", run.folder);
  const ProcessGroup group(nowhere.get(), run.lock);
  auto [output, input] = base::make_pipe();
  const base::Clock::time_point start = base::Clock::now();
  const pid_t child =
      base::spawn({run.arguments, group.marked(run.environment), nowhere.get(), input.get(), input.get(), [&] {
                     if (setpgid(0, group.id()) != 0 || fchdir(folder.get()) != 0) _exit(126);
                   }});
  input.reset();
  // The command may have moved to a process group of its own, so that one is signalled too.
  const auto send = [&](int signal) {
    group.send(signal);
    kill(-child, signal);
  };

  ProcessExit process_exit;
  for (int poll_ms = 1; waitpid(child, &process_exit.wait_status, WNOHANG) == 0; poll_ms = std::min(2 * poll_ms, 50)) {
    const double seconds = base::to_seconds(base::Clock::now() - start);
    if (run.timeout > 0 && seconds > run.timeout && !std::exchange(process_exit.timed_out, true)) send(SIGTERM);
    if (process_exit.timed_out && seconds > run.timeout + kSecondsToCleanUp) send(SIGKILL);
    pollfd wanted{output.get(), POLLIN, 0};
    if (poll(&wanted, 1, poll_ms) > 0 && log.take_from(output.get()) == 0) {
      output.reset();
      poll_ms = 1;
    }
  }
  process_exit.seconds = process_exit.timed_out ? run.timeout : base::to_seconds(base::Clock::now() - start);
  send(SIGKILL);
  // A process that has escaped may keep the pipe open, so read only what is in it now.
  int left = 0;
  if (output) ioctl(output.get(), FIONREAD, &left);
  while (left > 0) left -= static_cast<int>(std::max<size_t>(log.take_from(output.get()), 1));
  log.finish(process_exit.timed_out ? "anyccl: " + process_exit.describe() : "");
  return process_exit;
}

std::string end_of_log(const std::string& path) {
  constexpr size_t kMostBytes = 300;
  const MappedFile log(path);
  std::string_view text = base::trim(log.bytes());
  if (text.size() > kMostBytes) {
    text.remove_prefix(text.size() - kMostBytes);
    text.remove_prefix(text.find('\n') + 1);
  }
  return base::replace_all(std::string(text), "\n", " | ");
}

}  // namespace anyccl::release
