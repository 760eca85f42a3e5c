#include "runtime/backends/hybrid/hybrid_backend.hpp"

namespace anyccl::runtime::hybrid {

QueuedBackend& HybridBackend::route(const Call& call) {
  if (routing_.deterministic && depends_on_order(call.kind, call.dtype, call.op)) return *direct_;
  if (!direct_->can_run(call)) return *vendor_;
  const size_t bytes = larger_buffer(call, node().size());
  return routing_.table.prefers_direct(call.kind, direct_->is_symmetric(call), bytes) ? *direct_ : *vendor_;
}

}  // namespace anyccl::runtime::hybrid
