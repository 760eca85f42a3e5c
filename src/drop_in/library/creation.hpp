// Follows the creation of the program's communicators, and attaches anyccl to each when the real library has made it.
//
// That may be when the creating call returns, when its group ends, or later for a non-blocking communicator. Attaching
// waits for all ranks, of which one thread may drive several, so each rank attaches on a thread of its own. Until that
// is over, the program waits, or is told that creation is in progress.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "drop_in/library/communicator.hpp"

namespace anyccl::drop_in {

class Creation;
using Creations = std::vector<std::shared_ptr<Creation>>;

// Call these two before the real library. `out` is where it will write the new handle. `name` must be the same on all
// ranks of the new communicator, and `place` different for those in one process. A name may be used again.
std::shared_ptr<Creation> begin_creation(const std::string& name, int place, const CommConfig* config, void** out);
// For a communicator that is made from `parent`. `color` tells those of one call apart, and may be kNoColor.
std::shared_ptr<Creation> begin_derivation(void* parent, const std::string& name, int color, const CommConfig* config,
                                           void** out);

// Call this when the creating call has returned, which is before its group ends.
void note_handle(Creation& creation);
// Call this when the real library has returned `result` for the creations. It waits for those that are complete.
void follow_creations(const Creations& creations, int result);

// Whether the communicator, or one that is being made from it, is not ready for the program yet.
bool is_being_created(void* handle);
// Like find_communicator(), but it first waits for a communicator that is attaching.
std::shared_ptr<Communicator> await_communicator(void* handle);
// Gives up the creations that involve the handle, which the program is about to end.
void cancel_creations(void* handle);

}  // namespace anyccl::drop_in
