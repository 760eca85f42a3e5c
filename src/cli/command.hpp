// How a command describes itself to main.cpp. Flags are described as data, so that only main.cpp has to compile CLI11.
#pragma once

#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

namespace anyccl::cli {

enum ExitCode : int { kSuccess = 0, kFailure = 1, kWrongUsage = 2, kUndecided = 3 };

class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Flag {
  // The spellings, such as "-n,--ranks". A name without dashes is a positional argument.
  std::string names;
  std::string value_name;
  std::string help;
  std::variant<bool*, int*, double*, std::string*, std::optional<std::string>*, std::vector<std::string>*> value;
  bool required = false;
};

struct Invocation {
  std::vector<std::string> arguments;  // The whole command line.
  std::vector<std::string> program;    // What follows the flags, for a command that takes a program.
};

struct Command {
  std::string name;  // One word, or two for a subcommand. The first word then names a command that has no `run`.
  std::string summary;
  std::string example;
  std::vector<Flag> flags;  // They point into state that `run` keeps alive.
  std::function<int(const Invocation&)> run;
  bool takes_program = false;
  bool ignores_arguments = false;
  // If set, this is the exit code of all errors. It is for a command whose caller would take 1 or 2 for a result.
  std::optional<int> code_of_errors = {};
};

}  // namespace anyccl::cli
