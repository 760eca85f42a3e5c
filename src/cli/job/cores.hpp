#pragma once

#include <vector>

namespace anyccl::cli {

using CpuList = std::vector<int>;

// The processors that this process may use, grouped by physical core, with the cores of a socket together.
std::vector<CpuList> allowed_cores();

// Divides the cores evenly, so that ranks with threads of their own, and jobs side by side, can use the whole machine.
// With too few cores, ranks get a hardware thread each, and then share them.
CpuList share_of(const std::vector<CpuList>& cores, int rank, int ranks);

}  // namespace anyccl::cli
