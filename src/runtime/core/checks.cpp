#include "runtime/core/checks.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "runtime/core/failure.hpp"

namespace anyccl::runtime {
namespace {

constexpr size_t kMaxBytes = PTRDIFF_MAX;

template <class... Parts>
[[noreturn]] void refuse(anyccl_collective kind, const Parts&... why) {
  fail(ANYCCL_INVALID_ARGUMENT, traits(kind).name, ": ", why...);
}

template <class... Parts>
[[noreturn]] void refuse(const Call& call, const Parts&... why) {
  fail(ANYCCL_INVALID_ARGUMENT, call.name(), ": ", why...);
}

size_t checked_bytes(const Call& call, size_t count, size_t blocks) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, traits(call.dtype).bytes * blocks, &bytes) || bytes > kMaxBytes) {
    refuse(call, "the size overflows: ", blocks, " x ", count, " elements of ", traits(call.dtype).name,
           " do not fit in the address space");
  }
  return bytes;
}

size_t buffer_bytes(const Call& call, BufferShape shape, const std::vector<Part>* parts, int rank, int size) {
  if (shape.per_rank && parts != nullptr) {
    size_t end = 0;
    for (const Part& part : *parts) end = std::max(end, part.end());
    return end;
  }
  // A rank that does not use the buffer checks its size too, so that all ranks refuse a count that overflows.
  const size_t bytes = checked_bytes(call, call.count, shape.per_rank ? static_cast<size_t>(size) : 1);
  return shape.used_by(rank == call.root) ? bytes : 0;
}

void check_pointer(const Call& call, const char* name, const void* buffer, size_t bytes) {
  if (bytes == 0) return;
  if (buffer == nullptr) refuse(call, "`", name, "` is null, but must hold ", bytes, " bytes");
  if (reinterpret_cast<uintptr_t>(buffer) > UINTPTR_MAX - bytes) {
    refuse(call, "the size overflows: `", name, "` would pass the end of the address space");
  }
}

void check_rank(const Call& call, const char* name, int rank, int size) {
  if (rank < 0 || rank >= size)
    refuse(call, name, " ", rank, " is not a rank of this communicator (0 to ", size - 1, ")");
}

bool overlap(const Part& a, const Part& b) {
  return a.bytes != 0 && b.bytes != 0 && a.offset < b.end() && b.offset < a.end();
}

Part located(const void* buffer, const Part& part) {
  return {reinterpret_cast<uintptr_t>(buffer) + part.offset, part.bytes};
}

// Buffers with uneven parts may interleave, as long as no byte is both read and written.
bool uneven_parts_overlap(const Call& call, int size) {
  for (int to = 0; to < (traits(call.kind).in.per_rank ? size : 1); ++to) {
    for (int from = 0; from < (traits(call.kind).out.per_rank ? size : 1); ++from) {
      if (overlap(located(call.in, call.part_for(to)), located(call.out, call.part_from(from)))) return true;
    }
  }
  return false;
}

void check_overlap(const Call& call, BufferSizes sizes, int rank, int size) {
  if (!overlap(located(call.in, {0, sizes.in}), located(call.out, {0, sizes.out}))) return;
  const CollectiveTraits& shape = traits(call.kind);
  const bool has_in_place_form = !(shape.in.per_rank && shape.out.per_rank);
  if (has_in_place_form && call.in_at(call.part_for(rank).offset) == call.out_at(call.part_from(rank).offset)) return;
  if (call.uneven != nullptr && !uneven_parts_overlap(call, size)) return;

  const char* rule = "in place needs in == out";
  if (shape.in.per_rank) rule = "in place needs out == in + rank * count";
  if (shape.out.per_rank) rule = "in place needs in == out + rank * count";
  if (call.uneven != nullptr)
    rule = shape.in.per_rank ? "in place needs `out` to be this rank's block of `in`"
                             : "in place needs in == out + offsets[rank]";
  if (!has_in_place_form) rule = "this collective cannot run in place";
  refuse(call, "`in` and `out` overlap; ", rule);
}

void check_disjoint(const Call& call, const std::vector<Part>& parts) {
  const auto ascending = [](const std::vector<Part>& list) {
    size_t end = 0;
    for (const Part& part : list) {
      if (part.bytes == 0) continue;
      if (part.offset < end) return false;
      end = part.end();
    }
    return true;
  };
  if (ascending(parts)) return;
  std::vector<Part> sorted = parts;
  std::ranges::sort(sorted, {}, &Part::offset);
  if (!ascending(sorted)) refuse(call, "the offsets make the parts of two ranks overlap in `out`");
}

void check_fp8_output(const Call& call, anyccl_scaling scaling, std::initializer_list<Part> others) {
  const Norm& norm = *call.norm;
  if (scaling != ANYCCL_SCALE_STATIC && scaling != ANYCCL_SCALE_PER_ROW)
    refuse(call, static_cast<int>(scaling), " is not an anyccl_scaling");
  const size_t scale_bytes = call.count == 0 ? 0 : sizeof(float) * (scaling == ANYCCL_SCALE_PER_ROW ? norm.rows : 1);
  check_pointer(call, "quantized", norm.quantized, call.count);
  check_pointer(call, "scales", norm.scales, scale_bytes);
  if (reinterpret_cast<uintptr_t>(norm.scales) % alignof(float) != 0)
    refuse(call, "`scales` is not aligned for float32");
  const Part quantized = located(norm.quantized, {0, call.count});
  const Part scales = located(norm.scales, {0, scale_bytes});
  for (const Part& other : others) {
    if (overlap(quantized, other) || overlap(scales, other) || overlap(quantized, scales))
      refuse(call, "`quantized` or `scales` overlaps another buffer");
  }
}

void check_norm(const Call& call) {
  const Norm& norm = *call.norm;
  if (call.dtype != ANYCCL_F32 && call.dtype != ANYCCL_F16 && call.dtype != ANYCCL_BF16)
    refuse(call, "it takes float32, float16 or bfloat16, not ", traits(call.dtype).name);
  if (!std::isfinite(norm.epsilon) || norm.epsilon < 0)
    refuse(call, "`epsilon` is ", norm.epsilon, "; expected a finite number that is not negative");
  const size_t bytes = call.bytes();
  const size_t row_bytes = bytes != 0 ? norm.columns * traits(call.dtype).bytes : 0;
  check_pointer(call, "residual", norm.residual, bytes);
  check_pointer(call, "weight", norm.weight, row_bytes);
  const Part residual = located(norm.residual, {0, bytes});
  const Part weight = located(norm.weight, {0, row_bytes});
  const Part out = located(call.out, {0, bytes});
  if (overlap(residual, located(call.in, {0, bytes})) || overlap(residual, out))
    refuse(call, "`residual` overlaps `in` or `out`");
  if (overlap(weight, residual) || overlap(weight, out)) refuse(call, "`weight` overlaps `residual` or `out`");
  if (norm.scaling) check_fp8_output(call, *norm.scaling, {located(call.in, {0, bytes}), out, residual, weight});
}

}  // namespace

void check_collective(anyccl_collective kind) {
  if (!in_table(kCollectives, kind))
    fail(ANYCCL_INVALID_ARGUMENT, static_cast<int>(kind), " is not an anyccl_collective");
}

void check_dtype(anyccl_collective kind, anyccl_dtype dtype) {
  if (!in_table(kDtypes, dtype)) refuse(kind, static_cast<int>(dtype), " is not an anyccl_dtype");
}

void check_op(anyccl_collective kind, anyccl_op op) {
  if (!in_table(kOpNames, op)) refuse(kind, static_cast<int>(op), " is not an anyccl_op");
}

void check_type_and_ranks(const Call& call, int size) {
  check_dtype(call.kind, call.dtype);
  check_rank(call, "root", call.root, size);
  check_rank(call, "peer", call.peer, size);
}

BufferSizes check_call(const Call& call, int rank, int size) {
  check_type_and_ranks(call, size);
  check_op(call.kind, call.op);
  const UnevenParts* uneven = call.uneven;
  const BufferSizes sizes{
      buffer_bytes(call, traits(call.kind).in, uneven != nullptr ? &uneven->in : nullptr, rank, size),
      buffer_bytes(call, traits(call.kind).out, uneven != nullptr ? &uneven->out : nullptr, rank, size)};
  check_pointer(call, "in", call.in, sizes.in);
  check_pointer(call, "out", call.out, sizes.out);
  check_overlap(call, sizes, rank, size);
  if (call.norm != nullptr) check_norm(call);
  if (uneven != nullptr) {
    check_disjoint(call, uneven->out);
    if (call.part_for(rank).bytes != call.part_from(rank).bytes) {
      refuse(call, "send_counts[", rank, "] and recv_counts[", rank, "] differ, but both are this rank's own part");
    }
  }
  return sizes;
}

void read_parts(const Call& call, const char* name, const size_t* counts, const size_t* offsets, int size,
                std::vector<Part>& parts) {
  check_dtype(call.kind, call.dtype);
  if (counts == nullptr) refuse(call, "`", name, "` is null");
  parts.resize(static_cast<size_t>(size));
  size_t packed = 0;
  for (size_t peer = 0; peer < parts.size(); ++peer) {
    const size_t bytes = checked_bytes(call, counts[peer], 1);
    if (bytes == 0) {
      parts[peer] = {};  // The offset of an empty part means nothing.
      continue;
    }
    parts[peer] = {offsets != nullptr ? checked_bytes(call, offsets[peer], 1) : packed, bytes};
    packed = parts[peer].end();
    if (packed > kMaxBytes) refuse(call, "the size overflows at ", name, "[", peer, "]");
  }
}

}  // namespace anyccl::runtime
