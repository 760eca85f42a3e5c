// Which algorithm a call takes, and in what pieces. Pure functions of values that all ranks share.
#pragma once

#include <cstddef>
#include <string>

#include "runtime/comm/call.hpp"

namespace anyccl::runtime::shm {

inline constexpr size_t kCacheLine = 64;
// A rank has three slots for collectives, and this much for sends to all its peers together.
inline constexpr size_t kSlotBytes = size_t{1} << 20;
inline constexpr size_t kChannelBudget = size_t{4} << 20;

// All in bytes. docs/settings.md explains them to users.
struct Tuning {
  size_t piece;                   // Staged by a rank in one round.
  size_t direct_piece;            // Read from a peer's own buffer in one round.
  size_t sliced_from;             // A reduction this large is sliced between the ranks.
  size_t direct_from;             // A buffer this large is read in place by peers that can load from it.
  size_t single_copy_from;        // The kernel copies a collective's parts from this size ...
  size_t single_copy_to;          // ... up to this one,
  size_t single_copy_send_from;   // and sends from this size.
  size_t streaming_from;          // An output this large is written past the cache,
  size_t one_way_streaming_from;  // and so are the boxes of this much data that flows one way only.
};

// `overrides` is the text of ANYCCL_SHM_TUNING: "name=bytes,name=bytes".
Tuning tuning_for(size_t ranks, bool crowded, const std::string& overrides);

// The overrides that the environment asks for, checked.
std::string tuning_overrides();

// Whether each rank reduces one slice and then collects the others, or reduces all that it needs.
bool slices(const Tuning& tuning, const Call& call, size_t ranks);

// Whether peers should have the kernel copy parts of this size, when they cannot load from the buffer.
bool copies_through_kernel(const Tuning& tuning, const Call& call, size_t part_bytes);

}  // namespace anyccl::runtime::shm
