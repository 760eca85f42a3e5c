#include "runtime/backends/hybrid/hybrid_backend.hpp"

namespace anyccl::runtime::hybrid {

Backend& HybridBackend::route(const Call& call) {
  const bool needs_exact_bits = deterministic_ && depends_on_order(call.kind, call.dtype, call.op);
  if (needs_exact_bits) return *direct_;
  if (!direct_->takes(call)) return *vendor_;
  const bool faster = table_.prefers_direct(call.kind, direct_->is_symmetric(call), larger_buffer(call, team().size()));
  return faster ? *direct_ : *vendor_;
}

}  // namespace anyccl::runtime::hybrid
