// Decides which algorithm a call takes, and in what pieces. All ranks of a node group have the same Tuning.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "base/align.hpp"
#include "runtime/core/call.hpp"

namespace anyccl::runtime::shm {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
inline constexpr size_t kCacheLine = 64;
// A rank has three slots for collectives: two send buffers, and one for its pair buffers. The FIFOs to all its peers
// share the budget.
inline constexpr size_t kSlotBytes = 1 * kMiB;
inline constexpr size_t kFifoBudget = 4 * kMiB;

// Two ranks use nothing but their pair buffers, which can therefore be larger.
constexpr size_t largest_piece(size_t ranks) { return ranks == 2 ? 2 * kSlotBytes : kSlotBytes; }
constexpr size_t pair_buffer_bytes(size_t ranks) {
  return ranks == 2 ? largest_piece(2) : base::round_down(kSlotBytes / ranks, kCacheLine);
}

// All fields are in bytes. docs/settings.md explains them to users.
struct Tuning {
  size_t piece;                   // A rank stages this much in one round, for each of its threads.
  size_t zero_copy_piece;         // A rank reads this much from a peer's own buffer in one round.
  size_t sliced_from;             // A reduction this large is sliced between the ranks.
  size_t zero_copy_from;          // A buffer this large is read in place by peers that can load from it.
  size_t single_copy_from;        // The kernel copies a collective's parts from this size on.
  size_t single_copy_to;          // It does so up to this size.
  size_t single_copy_send_from;   // The kernel copies sends from this size on.
  size_t streaming_from;          // An output this large for each thread is written past the cache.
  size_t one_way_streaming_from;  // Data this large that flows only one way is staged past the cache.
  size_t string_copy_from;        // A copy this large uses copy_string(), unless it goes past the cache.
  size_t threads_from;            // A call this large is spread over the rank's threads.
};

using Setting = std::pair<std::string_view, size_t Tuning::*>;
// The fields, under the names that users know.
std::span<const Setting> settings();

Tuning default_tuning(size_t ranks, bool oversubscribed);

// Returns the tuning with changes of the form "name=bytes,name=never", within the limits of the buffers. `source` names
// the variable or the file that they come from.
Tuning with_changes(Tuning tuning, size_t ranks, const std::string& changes, const char* source);

inline constexpr const char* kTuningVariable = "ANYCCL_SHM_TUNING";

// Returns the overrides that the environment asks for, and throws if they are not valid.
std::string tuning_overrides();

// Whether each rank reduces one slice and then collects the others. Otherwise each reduces all that it needs by itself.
bool slices(const Tuning& tuning, const Call& call, size_t ranks);

// Whether peers should have the kernel copy parts of this size, when they cannot load from the buffer.
bool copies_through_kernel(const Tuning& tuning, const Call& call, size_t part_bytes);

}  // namespace anyccl::runtime::shm
