// The boundary of the C API, where exceptions become statuses.
#pragma once

#include "runtime/comm/communicator.hpp"

namespace anyccl::runtime {

// Makes the exception being handled this thread's last error.
anyccl_status record_failure();

template <class Action>
anyccl_status guarded(Action action) {
  try {
    action();
    return ANYCCL_OK;
  } catch (const std::exception&) {
    return record_failure();
  }
}

template <class Pointer>
Pointer non_null(const char* function, const char* name, Pointer pointer) {
  if (pointer == nullptr) fail(ANYCCL_INVALID_ARGUMENT, function, ": `", name, "` is null");
  return pointer;
}

inline Communicator& unwrap(const char* function, anyccl_comm* comm) {
  auto& communicator = *static_cast<Communicator*>(non_null(function, "comm", comm));
  communicator.check_not_inherited();
  return communicator;
}

}  // namespace anyccl::runtime
