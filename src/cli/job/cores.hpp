#pragma once

#include <vector>

namespace anyccl::cli {

using CpuList = std::vector<int>;

// Returns the processors that this process may use, grouped by physical core. The cores of one socket come together.
std::vector<CpuList> allowed_cores();

// Returns a rank's even share of the cores, so that ranks with threads of their own, and jobs side by side, can use the
// whole machine. If there are more ranks than cores, each rank gets one hardware thread, which it may have to share.
CpuList share_of(const std::vector<CpuList>& cores, int rank, int ranks);

}  // namespace anyccl::cli
