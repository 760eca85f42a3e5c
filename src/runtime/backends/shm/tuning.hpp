// Decides which algorithm a call takes, and in what pieces. These are pure functions of values that all ranks share.
#pragma once

#include <cstddef>
#include <string>

#include "runtime/core/call.hpp"

namespace anyccl::runtime::shm {

inline constexpr size_t kCacheLine = 64;
// A rank has three slots for collectives: two send buffers, and one for its pair buffers. The FIFOs to all its peers
// share the budget.
inline constexpr size_t kSlotBytes = size_t{1} << 20;
inline constexpr size_t kFifoBudget = size_t{4} << 20;

// All fields are in bytes. docs/settings.md explains them to users.
struct Tuning {
  size_t piece;                   // A rank stages this much in one round.
  size_t zero_copy_piece;         // A rank reads this much from a peer's own buffer in one round.
  size_t sliced_from;             // A reduction this large is sliced between the ranks.
  size_t zero_copy_from;          // A buffer this large is read in place by peers that can load from it.
  size_t single_copy_from;        // The kernel copies a collective's parts from this size on.
  size_t single_copy_to;          // It does so up to this size.
  size_t single_copy_send_from;   // The kernel copies sends from this size on.
  size_t streaming_from;          // An output this large is written past the cache.
  size_t one_way_streaming_from;  // Data this large that flows only one way is staged past the cache.
};

// `overrides` is the text of ANYCCL_SHM_TUNING: "name=bytes,name=bytes".
Tuning tuning_for(size_t ranks, bool oversubscribed, const std::string& overrides);

// Returns the overrides that the environment asks for, and throws if they are not valid.
std::string tuning_overrides();

// Whether each rank reduces one slice and then collects the others. Otherwise each reduces all that it needs by itself.
bool slices(const Tuning& tuning, const Call& call, size_t ranks);

// Whether peers should have the kernel copy parts of this size, when they cannot load from the buffer.
bool copies_through_kernel(const Tuning& tuning, const Call& call, size_t part_bytes);

}  // namespace anyccl::runtime::shm
