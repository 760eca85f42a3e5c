// A rank that fails before it has contacted the others, say for want of a GPU, would leave them waiting until the
// deadline. So it still goes through the bootstrap, with a PeerInfo that carries its error.
//
// Programs do try again after a failure, often with another device, and some ranks get there long before others. The
// failure of a slow rank's first attempt must not end a quick rank's second one. So each rank counts its attempts, and
// a failure does not concern the ranks that are in a later attempt. An attempt that a rank has spent waiting in vain is
// not counted, since the ranks that it waited for have not made it.
#pragma once

#include <chrono>
#include <string>

#include "runtime/node/layout.hpp"

namespace anyccl::runtime {

// A rank that knows of a failure stays this long, so that those which are still on their way hear of it too.
inline constexpr auto kLinger = std::chrono::milliseconds(500);

// How many times in a row this process has failed to create that rank under that key.
uint32_t failed_attempts(const std::string& key, int rank);
void count_attempt(const std::string& key, int rank, anyccl_status outcome);

inline bool is_earlier_failure(const PeerInfo& theirs, const PeerInfo& mine) {
  return theirs.protocol == mine.protocol && theirs.failure != ANYCCL_OK && theirs.attempt < mine.attempt;
}

}  // namespace anyccl::runtime
