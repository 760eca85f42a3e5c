// With ANYCCL_TRACE=FILE, the calls of all ranks go into one file, in the Trace Event format that Perfetto opens.
#pragma once

#include <atomic>
#include <string>

#include "runtime/node/node_group.hpp"

namespace anyccl::runtime {

// Call this before the bootstrap. It does nothing unless the variable is set.
void open_trace();
void flush_trace() noexcept;

inline std::atomic<bool> tracing = false;

// Runs `action` as one slice on the rank's track. A failure is recorded with it.
void run_traced(const NodeGroup& node, const std::string& name, const std::string& detail,
                const std::function<void()>& action);

}  // namespace anyccl::runtime
