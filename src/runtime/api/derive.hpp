// Communicators made from others. Both calls are collective.
#pragma once

#include <memory>
#include <span>

#include "runtime/comm/communicator.hpp"

namespace anyccl::runtime {

std::unique_ptr<Communicator> split_communicator(Communicator& parent, int color, int key);
std::unique_ptr<Communicator> shrink_communicator(Communicator& parent, std::span<const int> excluded);

}  // namespace anyccl::runtime
