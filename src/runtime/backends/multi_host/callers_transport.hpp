#pragma once

#include "anyccl/transport.h"
#include "runtime/backends/multi_host/transport.hpp"

namespace anyccl::runtime::multi_host {

// Checks the functions that the caller has given, and makes a transport of them.
std::shared_ptr<Transport> make_callers_transport(const anyccl_transport& given);

}  // namespace anyccl::runtime::multi_host
