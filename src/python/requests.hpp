// Calls that finish in the background, and the lock that orders the blocking ones after them.
#pragma once

#include <memory>

#include "anyccl/requests.h"
#include "python/communicator.hpp"

namespace anyccl::python {

class NativeRequest {
 public:
  // A wait keeps `owner`, which is the communicator or the mailbox, from being destroyed under it.
  NativeRequest(anyccl_request* request, std::weak_ptr<void> owner)
      : request_(request, anyccl_request_destroy), owner_(std::move(owner)) {}

  // These two work with or without the GIL.
  bool test() const noexcept;
  anyccl_status wait(int* peer) const noexcept;
  void set_callback(const nb::callable& callback) const;

 private:
  std::shared_ptr<anyccl_request> request_;
  std::weak_ptr<void> owner_;
};

// Whether a posted function or a callback has left an exception pending on this thread since this was last asked. It
// does not need the GIL.
bool may_have_pending_exception() noexcept;

void define_requests(nb::module_& module);

}  // namespace anyccl::python
