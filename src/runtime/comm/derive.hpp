// Makes communicators from others. All ranks of the parent call a split, and all that go on call a shrink.
#pragma once

#include <memory>
#include <span>

#include "runtime/comm/communicator.hpp"

namespace anyccl::runtime {

// `kind` is the user's call, since a mailbox is made by a split too. It returns null for ANYCCL_NO_COLOR.
std::unique_ptr<Communicator> split_communicator(Communicator& parent, CallKind kind, int color, int key);
std::unique_ptr<Communicator> shrink_communicator(Communicator& parent, std::span<const int> excluded);

}  // namespace anyccl::runtime
