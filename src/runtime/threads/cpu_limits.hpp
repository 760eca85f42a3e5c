// How many cores a rank may keep busy.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "runtime/node/cpu_set.hpp"

namespace anyccl::runtime {

// Returns a rank's share of its CPUs, in cores. Each CPU is divided evenly among the ranks that may run on it.
double share_of_cpus(const CpuSet& own, std::span<const CpuSet> peers);

// Returns the tightest CPU quota of this process's control group and those above it, in cores. Tests change `root`.
std::optional<double> cpu_quota(const std::string& root = "");

}  // namespace anyccl::runtime
