#pragma once

#include <memory>
#include <span>

#include "runtime/comm/communicator.hpp"

namespace anyccl::runtime {

// All ranks that go on call this. Without `excluded`, they work out who is left.
std::unique_ptr<Communicator> shrink_communicator(Communicator& parent, std::span<const int> excluded);

}  // namespace anyccl::runtime
