// A call of the public API, with its element type erased.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/comm/types.hpp"

namespace anyccl::runtime {

// A stretch of a buffer, in bytes.
struct Part {
  size_t offset = 0;
  size_t bytes = 0;

  size_t end() const { return offset + bytes; }
};

// Where each peer's data lies in the buffers of a call with uneven counts.
struct UnevenParts {
  std::vector<Part> in;  // Empty for all_gather_v.
  std::vector<Part> out;
};

// What follows the all-reduce of anyccl_all_reduce_rms_norm.
struct Norm {
  void* residual;
  const void* weight;
  size_t rows;
  size_t columns;
  float epsilon;
};

struct Signature;

struct Call {
  anyccl_collective kind = ANYCCL_BARRIER;
  const void* in = nullptr;
  void* out = nullptr;
  size_t count = 0;  // With uneven counts, this rank's own.
  anyccl_dtype dtype = ANYCCL_U8;
  anyccl_op op = ANYCCL_SUM;
  int root = 0;  // The peer, for send and recv.
  void* stream = nullptr;
  const UnevenParts* uneven = nullptr;
  // For a call that is a step of a larger one: what the ranks compare, and what an average divides by.
  const Signature* declared = nullptr;
  int divisor = 0;
  const Norm* norm = nullptr;

  const char* name() const { return norm != nullptr ? "all_reduce_rms_norm" : traits(kind).name; }
  size_t bytes() const { return count * traits(dtype).bytes; }
  const std::byte* in_at(size_t offset) const { return static_cast<const std::byte*>(in) + offset; }
  std::byte* out_at(size_t offset) const { return static_cast<std::byte*>(out) + offset; }

  // The part of `in` that is meant for `peer`, and the part of `out` that comes from it, where data flows that way.
  Part part_for(int peer) const { return part(traits(kind).in, uneven != nullptr ? &uneven->in : nullptr, peer); }
  Part part_from(int peer) const { return part(traits(kind).out, uneven != nullptr ? &uneven->out : nullptr, peer); }

  // Whether a collective moves data from one rank to another.
  bool flows(int from, int to) const {
    return holds(traits(kind).in.holders, from, root) && holds(traits(kind).out.holders, to, root);
  }

 private:
  Part part(BufferShape shape, const std::vector<Part>* table, int peer) const {
    if (!shape.per_rank) return {0, bytes()};
    return table != nullptr ? (*table)[static_cast<size_t>(peer)] : Part{static_cast<size_t>(peer) * bytes(), bytes()};
  }
};

// In bytes, for even counts.
inline size_t larger_buffer(const Call& call, size_t ranks) {
  return call.bytes() * (traits(call.kind).in.per_rank || traits(call.kind).out.per_rank ? ranks : 1);
}

// What the ranks must agree on about a call. It lives in shared memory.
struct Signature {
  uint64_t count = 0;
  // The peer for send and recv; a hash of the counts for all_gather_v; or, without a root, a DirectPath.
  int32_t root = 0;
  uint8_t kind = 0;
  uint8_t dtype = 0;
  uint8_t op = 0;
  uint8_t is_part = 0;  // This send or receive stands for one part of an all_to_all_v.

  bool operator==(const Signature&) const = default;
};

// What else the ranks of the `direct` back end must agree on. It is never negative.
struct DirectPath {
  static constexpr int kChannelBits = 7;
  static int32_t encode(size_t channel, uint64_t symmetric_place) {
    return static_cast<int32_t>((channel | symmetric_place << kChannelBits) & INT32_MAX);
  }
};

Signature uneven_signature(const Call& call);

inline Signature signature_of(const Call& call) {
  if (call.declared != nullptr) return *call.declared;
  if (call.uneven != nullptr) return uneven_signature(call);
  return {.count = call.count,
          .root = call.root,
          .kind = static_cast<uint8_t>(call.kind),
          .dtype = static_cast<uint8_t>(call.dtype),
          .op = static_cast<uint8_t>(call.op)};
}

// Of the part of an all_to_all_v that goes to, or comes from, `peer`.
Signature part_signature(anyccl_collective direction, anyccl_dtype dtype, int peer, size_t bytes);

// "all_reduce(count=8, dtype=float32, op=sum)". Safe on any bytes.
std::string describe(const Signature& signature);

}  // namespace anyccl::runtime
