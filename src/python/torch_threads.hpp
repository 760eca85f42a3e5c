#pragma once

#include "anyccl/anyccl.h"

namespace anyccl::python {

// Lends PyTorch's OpenMP threads to the communicator, if this process has loaded PyTorch.
void lend_torch_threads(anyccl_options& options);

}  // namespace anyccl::python
