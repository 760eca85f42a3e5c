#pragma once

#include <memory>

#include "runtime/comm/communicator.hpp"

namespace anyccl::runtime {

// All ranks of the parent call this. `kind` is the user's call, since a mailbox is made by a split too. It returns null
// for ANYCCL_NO_COLOR.
std::unique_ptr<Communicator> split_communicator(Communicator& parent, CallKind kind, int color, int key);

}  // namespace anyccl::runtime
