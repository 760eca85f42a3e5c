#pragma once

#include "release/store/push.hpp"

namespace anyccl::release::store {

// Copies archives from one store to another, with the same care as a push. Within S3 the server copies those that are
// new. The shards are not compared with each other, since that was done when they were pushed.
std::vector<Pushed> copy_archives(Store& source, const std::vector<StoredFile>& archives, WritableStore& store,
                                  const PushOptions& options, Reporter& reporter);

}  // namespace anyccl::release::store
