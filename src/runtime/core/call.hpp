// A call of the public API, with its element type erased.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/core/types.hpp"

namespace anyccl::runtime {

// A range of a buffer, in bytes.
struct Part {
  size_t offset = 0;
  size_t bytes = 0;

  size_t end() const { return offset + bytes; }
};

// Where each peer's data lies in the buffers of a call with uneven counts. A list is empty if its buffer is not divided
// among the ranks.
struct UnevenParts {
  std::vector<Part> in;
  std::vector<Part> out;
};

// The arguments of the norm that follows the all-reduce in anyccl_all_reduce_rms_norm and its fp8 form.
struct Norm {
  void* residual;
  const void* weight;
  size_t rows;
  size_t columns;
  float epsilon;
  std::optional<anyccl_scaling> scaling{};  // This is set if there is an fp8 output.
  void* quantized = nullptr;
  float* scales = nullptr;
  bool keeps_output = true;  // Otherwise the call's `out` is only a place for the all-reduce's result.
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

  const char* name() const {
    if (norm == nullptr) return traits(kind).name;
    return norm->scaling ? "all_reduce_rms_norm_fp8" : "all_reduce_rms_norm";
  }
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
  // The parts whose sizes all ranks know, or for all_to_all_v those that this rank receives.
  const std::vector<Part>& uneven_parts() const { return traits(kind).out.per_rank ? uneven->out : uneven->in; }

 private:
  Part part(BufferShape shape, const std::vector<Part>* table, int rank) const {
    if (!shape.per_rank) return {0, bytes()};
    return table != nullptr ? (*table)[static_cast<size_t>(rank)] : Part{static_cast<size_t>(rank) * bytes(), bytes()};
  }
};

// Arguments that the collective does not take must not reach its signature, where the ranks would compare them.
inline Call without_unused_arguments(Call call) {
  const CollectiveTraits& collective = traits(call.kind);
  if (collective.family == CollectiveFamily::barrier) return {.kind = call.kind, .stream = call.stream};
  if (!collective.reduces) call.op = ANYCCL_SUM;
  if (!collective.rooted) call.root = 0;
  if (collective.family != CollectiveFamily::point_to_point) call.peer = 0;
  return call;
}

// The bytes of the larger of a call's two buffers, without any gaps between uneven parts.
inline size_t larger_buffer(const Call& call, size_t ranks) {
  if (call.uneven != nullptr) {
    size_t bytes = 0;
    for (const Part& part : call.uneven_parts()) bytes += part.bytes;
    return bytes;
  }
  return call.bytes() * (traits(call.kind).in.per_rank || traits(call.kind).out.per_rank ? ranks : 1);
}

}  // namespace anyccl::runtime
