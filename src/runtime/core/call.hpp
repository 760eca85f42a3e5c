// A call of the public API, with its element type erased.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/core/types.hpp"

namespace anyccl::runtime {

// A range of a buffer, in bytes.
struct Part {
  size_t offset = 0;
  size_t bytes = 0;

  size_t end() const { return offset + bytes; }
};

// Where each peer's data lies in the buffers of a call with uneven counts.
struct UnevenParts {
  std::vector<Part> in;  // This is empty for all_gather_v, whose whole input goes to every peer.
  std::vector<Part> out;
};

// The arguments of the norm that follows the all-reduce in anyccl_all_reduce_rms_norm.
struct Norm {
  void* residual;
  const void* weight;
  size_t rows;
  size_t columns;
  float epsilon;
};

struct Call {
  anyccl_collective kind = ANYCCL_BARRIER;
  const void* in = nullptr;
  void* out = nullptr;
  size_t count = 0;  // With uneven counts, this is the rank's own.
  anyccl_dtype dtype = ANYCCL_U8;
  anyccl_op op = ANYCCL_SUM;
  int root = 0;
  int peer = 0;  // The other end of a send or a receive.
  void* stream = nullptr;
  const UnevenParts* uneven = nullptr;
  const Norm* norm = nullptr;
  // What an average divides by, when this call is one step of a reduction over more ranks. 0 means the call's own
  // ranks.
  int divisor = 0;

  const char* name() const { return norm != nullptr ? "all_reduce_rms_norm" : traits(kind).name; }
  size_t bytes() const { return count * traits(dtype).bytes; }
  const std::byte* in_at(size_t offset) const { return static_cast<const std::byte*>(in) + offset; }
  std::byte* out_at(size_t offset) const { return static_cast<std::byte*>(out) + offset; }

  bool has_input(int rank) const { return traits(kind).in.used_by(rank == root); }
  bool has_output(int rank) const { return traits(kind).out.used_by(rank == root); }
  // Whether the collective moves data from one rank to the other.
  bool flows(int from, int to) const { return has_input(from) && has_output(to); }

  // The part of `in` that is meant for a rank, and the part of `out` that comes from it, if data flows that way.
  Part part_for(int rank) const { return part(traits(kind).in, uneven != nullptr ? &uneven->in : nullptr, rank); }
  Part part_from(int rank) const { return part(traits(kind).out, uneven != nullptr ? &uneven->out : nullptr, rank); }

 private:
  Part part(BufferShape shape, const std::vector<Part>* table, int rank) const {
    if (!shape.per_rank) return {0, bytes()};
    return table != nullptr ? (*table)[static_cast<size_t>(rank)] : Part{static_cast<size_t>(rank) * bytes(), bytes()};
  }
};

// The bytes of the larger of a call's two buffers. The call must have even counts.
inline size_t larger_buffer(const Call& call, size_t ranks) {
  return call.bytes() * (traits(call.kind).in.per_rank || traits(call.kind).out.per_rank ? ranks : 1);
}

}  // namespace anyccl::runtime
