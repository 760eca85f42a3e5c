#pragma once

#include "cli/json_output.hpp"

namespace anyccl::cli {

// The bitcode for Triton: its `folder`, `llvm` and `targets`, and an `error` that names the remedy, or null.
Json bitcode_report();

}  // namespace anyccl::cli
