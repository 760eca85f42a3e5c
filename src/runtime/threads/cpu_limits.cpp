#include "runtime/threads/cpu_limits.hpp"

#include <algorithm>
#include <filesystem>

#include "base/files.hpp"
#include "base/text.hpp"

namespace anyccl::runtime {
namespace {

// Version 2 of control groups has both numbers in one file, and version 1 has a file for each. A group without a quota
// has "max" or -1.
std::optional<double> quota_in(const std::string& folder) {
  const auto read = [&](const char* name) {
    return std::string(base::trim(base::read_file(folder + name).value_or("")));
  };
  std::vector<std::string> words = base::split(read("/cpu.max"), ' ');
  if (words.size() != 2) words = {read("/cpu.cfs_quota_us"), read("/cpu.cfs_period_us")};
  const double quota = base::parse_number<double>(words[0]).value_or(0);
  const double period = base::parse_number<double>(words[1]).value_or(0);
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

}  // namespace

double share_of_cpus(const CpuSet& own, std::span<const CpuSet> peers) {
  double share = 0;
  for (size_t cpu = 0; cpu < own.size(); ++cpu) {
    if (!own[cpu]) continue;
    const auto others = std::ranges::count_if(peers, [&](const CpuSet& peer) { return peer[cpu]; });
    share += 1.0 / static_cast<double>(1 + others);
  }
  return share;
}

std::optional<double> cpu_quota(const std::string& root) {
  std::optional<double> tightest;
  // Each line is "ID:CONTROLLERS:PATH". That of version 2 lists no controllers.
  for (const std::string& line : base::split(base::read_file(root + "/proc/self/cgroup").value_or(""), '\n')) {
    const std::vector<std::string> fields = base::split(line, ':');
    if (fields.size() < 3) continue;
    if (!fields[1].empty() && std::ranges::count(base::split(fields[1], ','), "cpu") == 0) continue;
    const std::string mount = root + (fields[1].empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // A container may see its own group at the top of the mount, and then none of the folders on this path exists.
    for (std::filesystem::path group = line.substr(fields[0].size() + fields[1].size() + 2);;
         group = group.parent_path()) {
      if (const std::optional<double> quota = quota_in(mount + group.string()))
        tightest = std::min(*quota, tightest.value_or(*quota));
      if (!group.has_relative_path()) break;
    }
  }
  return tightest;
}

}  // namespace anyccl::runtime
