// What a reader of the report needs to know about the host, apart from what the library finds.
#pragma once

#include "cli/json_output.hpp"

namespace anyccl::cli::doctor {

// Returns the system, the CPU and the GPUs' kernel drivers. It does not name the host.
Json host_facts();

// Returns the variables that bear on GPUs, each with a name and a value. A value that could be a secret is null.
Json relevant_settings();

}  // namespace anyccl::cli::doctor
