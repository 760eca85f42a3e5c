#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>

#include "anyccl/anyccl.h"
#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/shared_library.hpp"
#include "cli/commands/commands.hpp"

namespace anyccl::cli {
namespace {

using Variables = std::map<std::string, std::string>;

struct ExecArguments {
  std::string replace = "nccl,gloo";
  bool deterministic = false;
  std::optional<std::string> timeout;
  std::optional<std::string> report;
  bool print_env = false;
};

// Returns the variable's list with `entry` at its end, unless it is there already.
std::string with_entry(const char* variable, const std::string& entry) {
  std::string list = base::environment(variable).value_or("");
  if (std::ranges::count(base::split(list, ':'), entry) != 0) return list;
  return list.empty() ? entry : list + ":" + entry;
}

void add_preload(Variables& variables) {
  const std::filesystem::path runtime = base::path_of_code(reinterpret_cast<const void*>(&anyccl_version));
  const std::filesystem::path preload = runtime.parent_path() / "anyccl" / "libanyccl_preload.so";
  if (!std::filesystem::exists(preload))
    throw std::runtime_error(preload.string() + " is missing; install anyccl again");
  if (preload.native().find_first_of(":$") != std::string::npos)
    throw std::runtime_error("the dynamic loader cannot preload " + preload.string() +
                             "; install anyccl under a path with no colon or dollar sign");
  // A space would divide LD_PRELOAD, but LD_LIBRARY_PATH may have one.
  const bool has_space = preload.native().find(' ') != std::string::npos;
  if (has_space) variables["LD_LIBRARY_PATH"] = with_entry("LD_LIBRARY_PATH", preload.parent_path());
  variables["LD_PRELOAD"] = with_entry("LD_PRELOAD", has_space ? preload.filename() : preload);
}

Variables variables_for(const ExecArguments& given) {
  Variables variables;
  for (const std::string& name : base::split(given.replace, ',')) {
    if (name == "nccl" || name == "rccl") {
      add_preload(variables);
    } else if (name == "gloo") {
      variables["ANYCCL_REPLACE_GLOO"] = "1";  // The Python package reads it when PyTorch is imported.
    } else {
      throw UsageError("--replace takes nccl, which stands for RCCL too, and gloo, but not '" + name + "'");
    }
  }
  if (given.deterministic) variables["ANYCCL_DETERMINISTIC"] = "1";
  if (given.timeout) {
    if (!(base::parse_number<double>(*given.timeout).value_or(0) > 0))
      throw UsageError("--timeout takes a number of seconds above 0");
    variables["ANYCCL_TIMEOUT"] = *given.timeout;
  }
  if (given.report) {
    if (given.report->empty()) throw UsageError("--report takes the name of a file");
    // The job's processes add to the file, so it starts empty.
    const std::string path = std::filesystem::weakly_canonical(std::filesystem::absolute(*given.report));
    base::NewFile(path).commit();
    variables["ANYCCL_REPORT"] = path;
  }
  return variables;
}

int run_exec(const ExecArguments& given, const std::vector<std::string>& program) {
  if (given.print_env && !program.empty()) throw UsageError("--print-env runs no program");
  if (!given.print_env && program.empty()) throw UsageError("no program to run; put it after --");
  for (const auto& [name, value] : variables_for(given)) {
    if (given.print_env) fmt::print("export {}='{}'\n", name, base::replace_all(value, "'", "'\\''"));
    setenv(name.c_str(), value.c_str(), 1);
  }
  if (given.print_env) return kSuccess;
  std::vector<char*> arguments;
  arguments.reserve(program.size() + 1);
  for (const std::string& word : program) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  const int error = errno;
  fmt::print(stderr, "anyccl: cannot run {}: {}\n", base::printable(program[0]), base::errno_text(error));
  return error == ENOENT ? 127 : 126;  // These are the codes of shells and of env.
}

}  // namespace

Command exec_command() {
  const auto given = std::make_shared<ExecArguments>();
  return {
      .name = "exec",
      .summary = "Run an unchanged program, or its launcher, with anyccl in place of NCCL, RCCL and Gloo",
      .example = "anyccl exec -- torchrun --nproc-per-node 8 train.py",
      .flags = {{"--replace", "LIST", "What to stand in for: nccl, which includes RCCL, and PyTorch's gloo (nccl,gloo)",
                 &given->replace},
                {"--deterministic", "", "Give every floating-point reduction fixed bits, or refuse it",
                 &given->deterministic},
                {"--timeout", "SECONDS", "How long a call may wait for a rank (ANYCCL_TIMEOUT, or 600)",
                 &given->timeout},
                {"--report", "FILE", "Count the calls by collective, size and path in this file", &given->report},
                {"--print-env", "", "Print the settings as lines for a shell, and run nothing", &given->print_env}},
      .run = [given](const Invocation& invocation) { return run_exec(*given, invocation.program); },
      .takes_program = true,
  };
}

}  // namespace anyccl::cli
