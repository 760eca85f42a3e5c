// Argument checks, the same for every back end. They throw before anything is touched.
#pragma once

#include "runtime/comm/call.hpp"

namespace anyccl::runtime {

struct BufferSizes {
  size_t in = 0;
  size_t out = 0;
};

// Returns how many bytes of each buffer this rank uses.
BufferSizes check_call(const Call& call, int rank, int size);

void check_dtype(anyccl_collective kind, anyccl_dtype dtype);
void check_op(anyccl_collective kind, anyccl_op op);

// Turns a caller's counts and offsets (null: back to back) into parts. `name` is the counts' parameter.
void read_parts(const Call& call, const char* name, const size_t* counts, const size_t* offsets, int size,
                std::vector<Part>& parts);

}  // namespace anyccl::runtime
