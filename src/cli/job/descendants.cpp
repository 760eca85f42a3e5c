#include "cli/job/descendants.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <map>
#include <string>
#include <thread>

#include "base/files.hpp"
#include "base/stopwatch.hpp"
#include "base/text.hpp"

namespace anyccl::cli {

void adopt_orphans() { prctl(PR_SET_CHILD_SUBREAPER, 1); }

std::vector<Descendant> descendants(const std::vector<pid_t>& skipped) {
  std::map<pid_t, std::vector<Descendant>> children;
  for (const std::string& folder : base::find_paths("/proc", "[0-9]*")) {
    // The line is "PID (NAME) STATE PARENT GROUP ...", and the name may hold any character.
    const std::string stat = base::read_file(folder + "/stat").value_or("");
    const size_t name_end = stat.rfind(") ");
    if (name_end == std::string::npos) continue;
    const std::vector<std::string> fields = base::split(stat.substr(name_end + 2), ' ');
    const auto pid = base::parse_number<pid_t>(stat.substr(0, stat.find(' ')));
    if (!pid || fields.size() < 3 || std::ranges::count(skipped, *pid) != 0) continue;
    children[base::parse_number<pid_t>(fields[1]).value_or(0)].push_back(
        {*pid, base::parse_number<pid_t>(fields[2]).value_or(0)});
  }
  std::vector<Descendant> found = std::move(children[getpid()]);
  children.erase(getpid());
  for (size_t i = 0; i < found.size(); ++i) {
    if (const auto below = children.extract(found[i].pid))
      found.insert(found.end(), below.mapped().begin(), below.mapped().end());
  }
  return found;
}

void kill_descendants(const std::vector<pid_t>& skipped) {
  // A process may fork between being listed and being killed, so this repeats until the list is empty.
  for (base::Stopwatch stopwatch; stopwatch.read() < std::chrono::seconds(10);) {
    const std::vector<Descendant> left = descendants(skipped);
    if (left.empty()) return;
    for (const Descendant& process : left) kill(process.pid, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    for (const Descendant& process : left) waitpid(process.pid, nullptr, WNOHANG);
  }
}

}  // namespace anyccl::cli
