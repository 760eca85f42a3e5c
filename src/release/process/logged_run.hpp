// Runs a user's command, such as a test or a build, so that none of its processes outlives it.
#pragma once

#include "base/process.hpp"

namespace anyccl::release {

using Variables = std::map<std::string, std::optional<std::string>>;

struct LoggedRun {
  std::vector<std::string> arguments;
  Variables environment;
  std::string log;          // The file that gets its standard output and error, with secrets masked.
  std::string folder = {};  // Where it runs; by default, in the working folder.
  double timeout = 0;       // In seconds; 0 for none.
  std::function<void(std::string_view)> echo = {};
  // A file lock that must stay held until the command's processes are gone, even if this process is killed.
  int lock = -1;
};

struct ProcessExit {
  bool is_success() const { return wait_status == 0 && !timed_out; }
  // Returns the text of base::describe_end, or one such as "timed out after 60 s".
  std::string describe() const;

  int wait_status = 0;
  bool timed_out = false;
  double seconds = 0;
};

// Runs the command in a process group of its own. The group is killed when the command exits, at the timeout, or when
// this process dies. Groups that the command creates are killed too, but a daemon, which has a session of its own, is
// not. Throws std::system_error if the program cannot be started.
ProcessExit run_logged(const LoggedRun& run);

// Returns the last lines of a log, joined into one line.
std::string end_of_log(const std::string& path);

}  // namespace anyccl::release
