#pragma once

#include "cli/json_output.hpp"

namespace anyccl::cli {

// Reports on the bitcode for Triton. The object has its `folder`, `llvm` and `targets`, and an `error` that is null or
// says what to do.
Json bitcode_report();

}  // namespace anyccl::cli
