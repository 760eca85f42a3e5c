#include "anyccl/channel.h"

#include "runtime/api/boundary.hpp"

using namespace anyccl::runtime;

anyccl_status anyccl_comm_set_channel(anyccl_comm* comm, const anyccl_channel* channel) {
  return guarded([&] {
    // This comes first, so that the caller's context is released whatever else is wrong.
    auto adapted = cross_host::make_callers_channel(*non_null("comm_set_channel", "channel", channel));
    const Communicator& communicator = unwrap("comm_set_channel", comm);
    communicator.check_not_inherited();
    communicator.set_channel(std::move(adapted));
  });
}
