// Describes a call to libanyccl, if its tensors need no preparation.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include "anyccl/anyccl.h"

namespace anyccl::adapter {

// Other ranks may make the same call through Python, so these are the types that both ways name alike.
inline std::optional<anyccl_dtype> dtype_of(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kFloat:
      return ANYCCL_F32;
    case at::kBFloat16:
      return ANYCCL_BF16;
    case at::kHalf:
      return ANYCCL_F16;
    case at::kDouble:
      return ANYCCL_F64;
    case at::kLong:
      return ANYCCL_I64;
    case at::kInt:
      return ANYCCL_I32;
    case at::kChar:
      return ANYCCL_I8;
    case at::kByte:
      return ANYCCL_U8;
    default:
      return std::nullopt;
  }
}

inline std::optional<anyccl_op> op_of(const c10d::ReduceOp& op) {
  switch (op.op_) {
    case c10d::ReduceOp::SUM:
      return ANYCCL_SUM;
    case c10d::ReduceOp::AVG:
      return ANYCCL_AVG;
    case c10d::ReduceOp::PRODUCT:
      return ANYCCL_PROD;
    case c10d::ReduceOp::MIN:
      return ANYCCL_MIN;
    case c10d::ReduceOp::MAX:
      return ANYCCL_MAX;
    default:
      return std::nullopt;
  }
}

inline bool is_plain(const at::Tensor& tensor) {
  return (tensor.is_cpu() || tensor.is_cuda()) && !tensor.unsafeGetTensorImpl()->is_python_dispatch() &&
         tensor.layout() == at::kStrided && tensor.has_storage() && !tensor.is_nested() && !tensor.is_neg() &&
         !tensor._is_zerotensor() && tensor.is_contiguous();
}

struct PlainCall {
  anyccl_collective collective;
  const at::Tensor& out;
  const at::Tensor& in;
  std::optional<anyccl_op> op = ANYCCL_SUM;
  int64_t root_or_peer = 0;

  // Returns nothing if the call has to go through Python.
  std::optional<anyccl_call> describe(int ranks) const {
    const std::optional<anyccl_dtype> dtype = dtype_of(in);
    if (!dtype || !op || !is_plain(in) || root_or_peer != static_cast<int>(root_or_peer)) return std::nullopt;
    const int64_t count = collective == ANYCCL_REDUCE_SCATTER ? out.numel() : in.numel();
    if (!out.is_same(in) || collective == ANYCCL_ALL_GATHER || collective == ANYCCL_REDUCE_SCATTER) {
      const at::Tensor& whole = collective == ANYCCL_ALL_GATHER ? out : in;
      if (!is_plain(out) || out.dtype() != in.dtype() || out.device() != in.device() || whole.numel() != count * ranks)
        return std::nullopt;
    }
    anyccl_call call = ANYCCL_CALL_INIT;
    call.collective = collective;
    call.dtype = *dtype;
    call.op = *op;
    call.root = call.peer = static_cast<int>(root_or_peer);
    call.out = collective != ANYCCL_SEND ? out.mutable_data_ptr() : nullptr;
    call.in = collective != ANYCCL_RECV ? in.const_data_ptr() : nullptr;
    call.count = static_cast<size_t>(count);
    return call;
  }
};

}  // namespace anyccl::adapter
