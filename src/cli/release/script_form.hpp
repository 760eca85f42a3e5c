// Some commands have two forms: anyccl's own, and one under the name of the script of TheRock that they replace. Where
// the two disagree, the second does what the script does.
#pragma once

#include <filesystem>

#include "cli/release/project.hpp"

namespace anyccl::cli {

// Returns the command under the name `name`, without --json. If the user gives the script's path, the default topology
// is the one in the folder above the script, as it is for the script itself.
inline Command as_script(Command command, const std::string& name, const std::string& flags_of_example,
                         ProjectArguments& project) {
  command.name = name;
  command.example = "anyccl " + name + flags_of_example;
  std::erase_if(command.flags, [](const Flag& flag) { return flag.names == "--json"; });
  command.run = [run = command.run, &project](const Invocation& invocation) {
    for (size_t i = 0; i < std::min<size_t>(invocation.arguments.size(), 2) && project.topology.empty(); ++i) {
      const std::filesystem::path script = invocation.arguments[i];
      const std::filesystem::path topology = script.parent_path() / ".." / kTopologyFile;
      if (script.extension() == ".py" && script.has_parent_path() && exists(topology)) project.topology = topology;
    }
    return run(invocation);
  };
  return command;
}

// Returns a flag of a script that has no meaning here, such as one for the number of its threads.
inline Flag ignored_flag(const char* name, const char* value_name) {
  static std::string ignored;
  return {name, value_name, "Accepted for TheRock's sake, and ignored", &ignored};
}

Commands artifact_manager_push_commands();
Commands artifact_manager_info_commands();

}  // namespace anyccl::cli
