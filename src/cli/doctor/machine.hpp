// The GPUs, links and libraries that anyccl finds, for both forms of `anyccl doctor`.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "cli/json_output.hpp"

namespace anyccl::cli::doctor {

inline constexpr int kMostDirectRanks = 8;

// Returns anyccl_machine_report, with the GPUs that each library has no code for. It starts the GPU drivers.
Json machine_facts();
bool lacks_code(const Json& machine);
// Returns whether the driver claims that each of the two GPUs can reach the other.
bool have_peer_access(const Json& driver, int first, int second);

// Describes each vendor's driver, GPUs, links and library, and then anyccl's own kernels.
std::string describe_gpus(const Json& machine);
// Lays out a table with a row and a column for each GPU.
std::string gpu_matrix(size_t gpus, const std::function<std::string(size_t, size_t)>& cell);
// Returns a JSON string in a form that is safe to print.
std::string text_of(const Json& value);

}  // namespace anyccl::cli::doctor
