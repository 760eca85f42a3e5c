// An anyccl_transport whose messages Python code carries, as anyccl.torch does with Gloo.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "anyccl/transport.h"
#include "python/interpreter.hpp"

namespace anyccl::python {

// What Python has reported of the messages. libanyccl polls this, and so waits without the GIL.
struct TransportProgress {
  std::atomic<uint64_t> finished = 0;  // Python reports the messages in the order in which they were posted.
  std::atomic<bool> is_lost = false;   // The next message has failed, and no later one will be reported.
  // The network library receives a notice here. Gloo cannot be asked whether a receive has finished, so the sender
  // appends a byte that is not 0, which arrives last.
  std::array<uint8_t, ANYCCL_NOTICE_BYTES + 1> notice{};
};

// `carrier` has the methods of anyccl.torch._gloo_transport.GlooTransport.
anyccl_transport transport_of(nanobind::handle carrier);

void define_transport(nanobind::module_& module);

}  // namespace anyccl::python
