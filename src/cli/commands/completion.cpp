#include "cli/commands/completion.hpp"

#include <fmt/core.h>

#include <map>
#include <memory>
#include <ranges>

#include "base/text.hpp"

namespace anyccl::cli {
namespace {

// Maps each command, such as "snapshot create", to the words that may follow it. The key "" is for the first word.
std::map<std::string, std::vector<std::string>> next_words(const std::vector<Command>& commands) {
  std::map<std::string, std::vector<std::string>> words = {{"", {"--help", "--version"}}};
  for (const Command& command : commands) {
    const std::vector<std::string> name = base::split(command.name, ' ');
    words[name.size() > 1 ? name[0] : ""].push_back(name.back());
    std::vector<std::string>& own = words[command.name];
    own.emplace_back("--help");
    for (const Flag& flag : command.flags) {
      for (const std::string& spelling : base::split(flag.names, ',')) {
        if (spelling.starts_with("--")) own.push_back(spelling);
      }
    }
  }
  return words;
}

// Where the script has nothing to offer, the shell completes file names.
std::string bash_script(const std::vector<Command>& commands) {
  std::string cases;
  const auto words = next_words(commands);
  for (const auto& [command, next] : words | std::views::reverse) {
    cases += fmt::format("    \"{}\"*) words=\"{}\" ;;\n", command.empty() ? "" : command + " ", base::join(next, " "));
  }
  return R"sh(_anyccl() {
  local word=${COMP_WORDS[COMP_CWORD]} before="${COMP_WORDS[*]:1:$((COMP_CWORD - 1))} " words each
  COMPREPLY=()
  [[ $before == *" -- "* ]] && return
  case $before in
)sh" + cases +
         R"sh(  esac
  for each in $words; do
    if [[ $each == "$word"* && ($word == -* || $each != -*) ]]; then COMPREPLY+=("$each"); fi
  done
}
complete -o default -F _anyccl anyccl
)sh";
}

std::string fish_script(const std::vector<Command>& commands) {
  std::string script = R"(function __anyccl_after
    set -l before (commandline -opc)
    string match -qr -- $argv[1] (string join ' ' -- $before[2..-1] '')
end
)";
  for (const auto& [command, next] : next_words(commands)) {
    const std::string lead = "^" + (command.empty() ? "" : command + " ");
    for (const std::string& word : next) {
      script += word.starts_with("--")
                    ? fmt::format("complete -c anyccl -n \"__anyccl_after '{}{}'\" -l {}\n", lead,
                                  command.empty() ? "\\$" : "", word.substr(2))
                    : fmt::format("complete -c anyccl -n \"__anyccl_after '{}\\$'\" -f -a {}\n", lead, word);
    }
  }
  return script;
}

}  // namespace

Command completion_command(const std::vector<Command>& commands) {
  const auto shell = std::make_shared<std::string>();
  const auto run = [shell, &commands](const Invocation&) -> int {
    if (*shell != "bash" && *shell != "zsh" && *shell != "fish")
      throw UsageError("the shells are bash, zsh and fish, not '" + *shell + "'");
    if (*shell == "zsh")
      fmt::print("autoload -U compinit bashcompinit\n(( $+functions[compdef] )) || compinit\nbashcompinit\n");
    fmt::print("{}", *shell == "fish" ? fish_script(commands) : bash_script(commands));
    return kSuccess;
  };
  return {.name = "completion",
          .summary = "Print a script that completes commands and flags in a shell",
          .example = "source <(anyccl completion bash)",
          .flags = {{"shell", "SHELL", "bash, zsh or fish", shell.get(), true}},
          .run = run};
}

}  // namespace anyccl::cli
