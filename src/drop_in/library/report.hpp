// Counts calls for `anyccl exec --report`. All processes of a job add their counts to the file that ANYCCL_REPORT
// names.
#pragma once

#include <string>

#include "anyccl/anyccl.h"

namespace anyccl::drop_in {

// `why_library` is null for a call that anyccl's kernels have run. `bytes` is the size of the call's larger buffer.
void count_call(anyccl_collective collective, size_t bytes, const char* why_library);
bool is_reporting();

// Keeps a line for the communicator with this key, in place of any earlier one.
void note_arrivals(const std::string& key, const std::string& text);

// Adds to the file what has been counted since the last time.
void flush_report() noexcept;

}  // namespace anyccl::drop_in
