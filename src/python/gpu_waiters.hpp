// Finds the threads that are inside a GPU's driver, where they may be waiting for a result.
#pragma once

#include <sys/types.h>

#include <vector>

namespace anyccl::python {

// Takes and returns the kernel's ids of threads. One that cannot be examined counts as being inside the driver. The
// caller must hold the GIL, which keeps two of these calls apart.
std::vector<pid_t> threads_in_gpu_driver(const std::vector<pid_t>& threads);

}  // namespace anyccl::python
