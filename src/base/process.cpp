#include "base/process.hpp"

#include <fcntl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>

#include "base/error.hpp"
#include "base/files.hpp"

namespace anyccl::base {
namespace {

std::vector<std::string> child_environment(const Command& command) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!command.environment.contains(std::string(*entry, std::strcspn(*entry, "=")))) entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : command.environment) {
    if (value) entries.push_back(name + "=" + *value);
  }
  return entries;
}

std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& string : strings) pointers.push_back(const_cast<char*>(string.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

std::pair<Descriptor, Descriptor> make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot create a pipe");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

pid_t spawn(const Command& command) {
  const std::vector<std::string> variables = child_environment(command);
  std::vector<char*> environment = pointers_to(variables);
  const std::vector<char*> arguments = pointers_to(command.arguments);
  // The child's end of this pipe closes when exec succeeds. If exec fails, the child writes errno to it.
  auto [error_reader, error_writer] = make_pipe();

  const pid_t pid = fork();
  if (pid < 0) throw_errno("cannot start a process");
  if (pid == 0) {
    if (command.prepare) command.prepare();
    if (command.input >= 0) dup2(command.input, STDIN_FILENO);
    if (command.output >= 0) dup2(command.output, STDOUT_FILENO);
    if (command.errors >= 0) dup2(command.errors, STDERR_FILENO);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    environ = environment.data();  // execvpe would search the parent's PATH instead of the child's.
    execvp(arguments[0], arguments.data());
    const int reason = errno;
    _exit(write(error_writer.get(), &reason, sizeof reason) > 0 ? 127 : 126);
  }
  error_writer.reset();
  int reason = 0;
  if (TEMP_FAILURE_RETRY(read(error_reader.get(), &reason, sizeof reason)) <= 0) return pid;
  waitpid(pid, nullptr, 0);
  errno = reason;
  throw_errno("cannot run ", command.arguments[0]);
}

int wait_for(pid_t child) {
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) throw_errno("cannot wait for a process");
  return status;
}

char process_state(pid_t pid) {
  const std::string stat = read_file(concat("/proc/", pid, "/stat")).value_or("");
  const size_t name_end = stat.rfind(") ");
  return name_end != std::string::npos ? stat[name_end + 2] : '\0';
}

int shell_status(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

std::string describe_end(int wait_status) {
  if (!WIFSIGNALED(wait_status)) return concat("exited with status ", WEXITSTATUS(wait_status));
  return concat("was killed by signal ", WTERMSIG(wait_status), " (", strsignal(WTERMSIG(wait_status)), ")");
}

}  // namespace anyccl::base
