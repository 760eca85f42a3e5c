#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <map>
#include <span>

#include "anyccl/anyccl.h"
#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/completion.hpp"
#include "cli/release_tools.hpp"

namespace anyccl::cli {
namespace {

template <class Value>
CLI::Option* add_option(CLI::App& app, const Flag& flag, Value& value) {
  return app.add_option(flag.names, value, flag.help);
}

// With a plain option, CLI11 would treat an empty value as if the flag were absent.
CLI::Option* add_option(CLI::App& app, const Flag& flag, std::optional<std::string>& value) {
  return app.add_option_function<std::string>(
      flag.names, [&value](const std::string& given) { value = given; }, flag.help);
}

void add_flag(CLI::App& app, const Flag& flag) {
  std::visit(
      [&]<class Value>(Value* value) {
        if constexpr (std::is_same_v<Value, bool>) {
          app.add_flag(flag.names, *value, flag.help);
        } else {
          CLI::Option* option = add_option(app, flag, *value)->type_name(flag.value_name)->required(flag.required);
          // A list takes one value each time that its flag is given, unless its value is named "NAME...".
          if (flag.names[0] == '-' && !flag.value_name.ends_with("...")) option->allow_extra_args(false);
          // As with getopt, a later value overrides an earlier one.
          if (!std::is_same_v<Value, std::vector<std::string>> && flag.names[0] == '-') {
            option->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
          }
        }
      },
      flag.value);
}

// Prepares the arguments for CLI11, which takes them in reverse. It also splits `--flag=` into the flag and an empty
// value. CI passes empty values that way, and CLI11 would take the next argument as the value.
std::vector<std::string> for_parser(std::span<const std::string> arguments) {
  std::vector<std::string> words;
  bool has_flags = true;
  for (const std::string& argument : arguments) {
    has_flags = has_flags && argument != "--";
    const bool is_empty = has_flags && argument.starts_with("--") && argument.find('=') == argument.size() - 1;
    words.push_back(is_empty ? argument.substr(0, argument.size() - 1) : argument);
    if (is_empty) words.emplace_back();
  }
  std::ranges::reverse(words);
  return words;
}

// Returns the command that the arguments begin with, or null.
const Command* command_named(const std::vector<Command>& commands, const std::vector<std::string>& arguments) {
  for (const Command& command : commands) {
    const std::vector<std::string> words = base::split(command.name, ' ');
    if (command.run && words.size() < arguments.size() && std::equal(words.begin(), words.end(), arguments.begin() + 1))
      return &command;
  }
  return nullptr;
}

// A command that stands in for a script has the script's name, such as fileset_tool.py. This puts that name first in
// the arguments if the user has given the script's path or its name without the extension, or has run this program
// through a link of that name.
std::vector<std::string> with_script_name(const std::vector<Command>& commands, std::vector<std::string> arguments) {
  for (size_t i = 0; i < std::min<size_t>(arguments.size(), 2); ++i) {
    std::string name = base::replace_all(arguments[i].substr(arguments[i].rfind('/') + 1), "-", "_");
    if (!name.ends_with(".py")) name += ".py";
    if (std::ranges::count(commands, name, &Command::name) == 0) continue;
    if (i == 0) arguments.emplace(arguments.begin());
    arguments[1] = name;
    break;
  }
  return arguments;
}

// The parser never sees the user's program after "--", and so would leave it out of the usage line.
class HelpWithProgram final : public CLI::Formatter {
 public:
  std::string make_usage(const CLI::App* parser, std::string name) const override {
    std::string usage = Formatter::make_usage(parser, std::move(name));
    return usage.insert(usage.find_last_not_of('\n') + 1, " -- PROGRAM [ARGUMENT...]");
  }
};

int dispatch(const std::vector<std::string>& typed, std::optional<int>& code_of_errors) {
  std::vector<Command> commands = {exec_command(),   run_command(),    bench_command(),
                                   doctor_command(), status_command(), tune_command()};
  std::ranges::copy(release_commands(), std::back_inserter(commands));
  commands.push_back(completion_command(commands));
  const std::vector<std::string> arguments = with_script_name(commands, typed);
  CLI::App app("Collectives through one API on NCCL, RCCL and CPUs, and the tools to ship such a library.", "anyccl");
  app.set_version_flag("--version", std::string("anyccl ") + anyccl_version());
  app.require_subcommand(0, 1);
  app.footer("Example:\n  anyccl bench all_reduce --ranks 2 -b 8 -e 1M -f 8");
  std::map<std::string, CLI::App*> parsers;
  for (const Command& command : commands) {
    const std::vector<std::string> words = base::split(command.name, ' ');
    CLI::App* parser = (words.size() == 1 ? &app : parsers.at(words[0]))->add_subcommand(words.back(), command.summary);
    parsers[command.name] = parser->require_subcommand(0, 1);
    parser->footer("Example:\n  " + command.example)->prefix_command(command.takes_program);
    if (command.takes_program) parser->formatter(std::make_shared<HelpWithProgram>());
    // Setting up the flags of all commands would take milliseconds, so it is done only for those that are named.
    if (std::ranges::count(arguments, words.back()) == 0) continue;
    for (const Flag& flag : command.flags) add_flag(*parser, flag);
  }

  // CLI11 would interpret a program's own arguments, so it never sees those after "--".
  const Command* named = command_named(commands, arguments);
  if (named != nullptr && named->ignores_arguments) return named->run({});
  if (named != nullptr) code_of_errors = named->code_of_errors;
  const bool takes_program = named != nullptr && named->takes_program;
  const auto dashes = takes_program ? std::ranges::find(arguments, "--") : arguments.end();
  try {
    app.parse(for_parser({arguments.begin() + 1, dashes}));
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    throw UsageError(error.what());
  }
  const auto chosen = std::ranges::find_if(
      commands, [&](const Command& command) { return command.run && parsers[command.name]->parsed(); });
  if (chosen == commands.end()) {
    fmt::print(stderr, "{}", app.help());
    return kWrongUsage;
  }

  Invocation invocation{typed, parsers[chosen->name]->remaining()};
  if (!invocation.program.empty() && invocation.program[0].starts_with('-'))
    throw UsageError("unknown flag " + invocation.program[0]);
  if (dashes != arguments.end()) {
    invocation.program.insert(invocation.program.end(), invocation.program.empty() ? dashes + 1 : dashes,
                              arguments.end());
  }
  return chosen->run(invocation);
}

}  // namespace
}  // namespace anyccl::cli

int main(int argc, char** argv) {
  using namespace anyccl::cli;
  std::optional<int> code_of_errors;
  try {
    const int code = dispatch({argv, argv + argc}, code_of_errors);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      throw std::runtime_error("cannot write to standard output");
    return code;
  } catch (const UsageError& error) {
    std::fprintf(stderr, "anyccl: %s\nRun with --help for more.\n", anyccl::base::printable(error.what()).c_str());
    return code_of_errors.value_or(kWrongUsage);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "anyccl: %s\n", anyccl::base::printable(error.what()).c_str());
    // Skip the exit handlers. After a fault, a vendor's library may still be aborting on another thread, and would
    // crash in them.
    std::fflush(stdout);
    std::_Exit(code_of_errors.value_or(kFailure));
  }
}
