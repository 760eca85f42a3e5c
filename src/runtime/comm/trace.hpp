// ANYCCL_TRACE=FILE: the calls of all ranks in one file, in the Trace Event format that Perfetto opens.
#pragma once

#include <atomic>
#include <string>

#include "runtime/team/team.hpp"

namespace anyccl::runtime {

// Before the ranks meet. Does nothing without the variable.
void open_trace();
void flush_trace() noexcept;

inline std::atomic<bool> tracing = false;

// Runs `action` as one slice on the rank's track. A failure is recorded with it.
void run_traced(const Team& team, const std::string& name, const std::string& detail,
                const std::function<void()>& action);

}  // namespace anyccl::runtime
