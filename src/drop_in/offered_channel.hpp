// How a process under `anyccl exec` offers a channel for its communicators that span hosts. The Python package does so
// with PyTorch's store. The variable lies in the preloaded library, because a drop-in may be loaded at any time.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <optional>

#include "anyccl/channel.h"

namespace anyccl::drop_in {

// The channel must take calls from several threads at once, and must last as long as the process.
using OfferedChannel = std::atomic<const anyccl_channel*>;

inline std::optional<anyccl_channel> offered_channel() {
  const auto* const variable = static_cast<const OfferedChannel*>(dlsym(RTLD_DEFAULT, "anyccl_exec_channel"));
  const anyccl_channel* const offered = variable != nullptr ? variable->load() : nullptr;
  if (offered == nullptr) return std::nullopt;
  anyccl_channel shared = *offered;
  shared.struct_size = sizeof shared;
  shared.release = nullptr;
  return shared;
}

}  // namespace anyccl::drop_in
