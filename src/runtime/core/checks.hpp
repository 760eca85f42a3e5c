// The checks of arguments that are the same for every back end. They throw before anything has been changed.
#pragma once

#include "runtime/core/call.hpp"

namespace anyccl::runtime {

struct BufferSizes {
  size_t in = 0;
  size_t out = 0;
};

// Returns how many bytes of each buffer this rank uses.
BufferSizes check_call(const Call& call, int rank, int size);

void check_collective(anyccl_collective kind);
void check_dtype(anyccl_collective kind, anyccl_dtype dtype);
void check_op(anyccl_collective kind, anyccl_op op);
void check_type_and_ranks(const Call& call, int size);

// Turns a caller's counts and offsets into parts. With null offsets the parts lie back to back. `name` is the name of
// the counts' parameter, for error messages.
void read_parts(const Call& call, const char* name, const size_t* counts, const size_t* offsets, int size,
                std::vector<Part>& parts);

}  // namespace anyccl::runtime
