// A user's command, such as a test or a build, of which nothing stays behind.
#pragma once

#include "base/process.hpp"

namespace anyccl::release {

using Variables = std::map<std::string, std::optional<std::string>>;

struct LoggedRun {
  std::vector<std::string> arguments;
  Variables environment;
  std::string log;          // Gets both of its outputs, without secrets.
  std::string folder = {};  // By default, the working folder.
  double timeout = 0;       // In seconds; 0 for none.
  std::function<void(std::string_view)> echo = {};
  int lock = -1;  // Stays held until its processes are gone, even if this one is killed.
};

struct Ending {
  bool is_success() const { return wait_status == 0 && !timed_out; }
  // As base::describe_end, or "timed out after 60 s".
  std::string describe() const;

  int wait_status = 0;
  bool timed_out = false;
  double seconds = 0;
};

// In a process group of its own, which ends when the command does, at the timeout, or with this process. So do
// the groups that it makes, but no daemon, which has a session of its own. Throws std::system_error if the program
// cannot be started.
Ending run_logged(const LoggedRun& run);

// The last lines of a log, on one line.
std::string end_of_log(const std::string& path);

}  // namespace anyccl::release
