// Reads the anyccl_call that describes a call as data.
#pragma once

#include "runtime/api/boundary.hpp"
#include "runtime/core/settings.hpp"

namespace anyccl::runtime {

// Returns the description in this version's form.
inline anyccl_call upgrade_call(const char* function, const anyccl_call* given) {
  if (non_null(function, "call", given)->struct_size == sizeof(anyccl_call)) return *given;
  anyccl_call upgraded = ANYCCL_CALL_INIT;
  copy_known_fields("call", given, &upgraded, sizeof upgraded, "ANYCCL_CALL_INIT");
  return upgraded;
}

// Returns the call without its lists.
inline Call call_from(const anyccl_call& given) {
  check_collective(given.collective);
  return without_unused_arguments({given.collective, given.in, given.out, given.count, given.dtype, given.op,
                                   given.root, given.peer, given.stream});
}

inline Call with_parts_from(const anyccl_call& given, const Communicator& communicator, UnevenParts& parts) {
  const size_t* const send_offsets = given.collective != ANYCCL_REDUCE_SCATTER_V ? given.send_offsets : nullptr;
  return communicator.with_parts(call_from(given), given.send_counts, send_offsets, given.recv_counts,
                                 given.recv_offsets, parts);
}

}  // namespace anyccl::runtime
