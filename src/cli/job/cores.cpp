#include "cli/job/cores.hpp"

#include <sched.h>

#include <algorithm>
#include <map>

#include "base/files.hpp"
#include "base/text.hpp"

namespace anyccl::cli {

std::vector<CpuList> allowed_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return {};
  std::map<std::pair<int, int>, CpuList> by_core;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(static_cast<size_t>(cpu), &allowed)) continue;
    const auto read = [&](const char* name) {
      const std::string path = base::concat("/sys/devices/system/cpu/cpu", cpu, "/topology/", name);
      const std::string text = base::read_file(path).value_or("");
      return base::parse_number<int>(text.substr(0, text.find_first_of(",-")));
    };
    by_core[{read("physical_package_id").value_or(0), read("thread_siblings_list").value_or(cpu)}].push_back(cpu);
  }
  std::vector<CpuList> cores;
  cores.reserve(by_core.size());
  for (auto& [place, cpus] : by_core) cores.push_back(std::move(cpus));
  return cores;
}

CpuList share_of(const std::vector<CpuList>& cores, int rank, int ranks) {
  const auto shares = static_cast<size_t>(ranks);
  std::vector<CpuList> units;
  for (const CpuList& core : cores) {
    if (cores.size() >= shares) {
      units.push_back(core);
    } else {
      for (const int cpu : core) units.push_back({cpu});
    }
  }
  const size_t first = static_cast<size_t>(rank) * units.size() / shares;
  const size_t end = std::max(first + 1, static_cast<size_t>(rank + 1) * units.size() / shares);
  CpuList share;
  for (size_t i = first; i < std::min(end, units.size()); ++i)
    share.insert(share.end(), units[i].begin(), units[i].end());
  return share;
}

}  // namespace anyccl::cli
