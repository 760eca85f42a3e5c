#pragma once

#include <sys/types.h>

#include <cctype>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.hpp"

namespace anyccl::base {

struct Command {
  std::vector<std::string> arguments;  // The first is the program, which is looked up in the child's PATH.
  // The child gets this process's environment with these changes. A value of std::nullopt removes the variable.
  std::map<std::string, std::optional<std::string>> environment;
  // The descriptors of the child's standard streams. With -1, it inherits this process's.
  int input = -1;
  int output = -1;
  int errors = -1;
  // Runs in the child before the program does, so it may make only async-signal-safe calls.
  std::function<void()> prepare;
};

// Returns the read end and the write end of a new pipe. Both are closed on exec.
std::pair<Descriptor, Descriptor> make_pipe();

// Starts the command with no signal blocked, and returns its pid. Throws std::system_error if the program cannot be
// run.
pid_t spawn(const Command& command);
// Waits for a child to end, and returns its wait status.
int wait_for(pid_t child);

// Returns the letter that ps shows for the process's state, or 0 if there is no such process.
char process_state(pid_t pid);
inline bool is_stopped(pid_t pid) { return std::toupper(process_state(pid)) == 'T'; }

// Converts a wait status as a shell does: to the exit code, or to 128 plus the number of the signal.
int shell_status(int wait_status);
// Returns text such as "exited with status 3" or "was killed by signal 9 (Killed)".
std::string describe_end(int wait_status);

}  // namespace anyccl::base
