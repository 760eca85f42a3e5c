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
  std::vector<std::string> arguments;  // The first is looked up in the PATH that it gets.
  // Changes to this process's environment. Nothing removes a variable.
  std::map<std::string, std::optional<std::string>> environment;
  // Descriptors for its standard streams; -1 shares ours.
  int input = -1;
  int output = -1;
  int errors = -1;
  // Runs in the child before the program does, so it may make only async-signal-safe calls.
  std::function<void()> prepare;
};

// The end to read, and the end to write. A program that is started inherits neither.
std::pair<Descriptor, Descriptor> make_pipe();

// Starts it with no signal blocked. Throws std::system_error if the program cannot be run.
pid_t spawn(const Command& command);
// Returns a child's wait status.
int wait_for(pid_t child);

// The letter that ps shows; 0 if there is no such process.
char process_state(pid_t pid);
inline bool is_stopped(pid_t pid) { return std::toupper(process_state(pid)) == 'T'; }

// As a shell reports a wait status: the exit code, or 128 plus the signal.
int shell_status(int wait_status);
// "exited with status 3", or "was killed by signal 9 (Killed)".
std::string describe_end(int wait_status);

}  // namespace anyccl::base
