// What the drop-in needs to know of NCCL's and RCCL's types. tests/runtime/abi checks it against nccl.h.
#pragma once

#include <array>
#include <climits>
#include <cstddef>
#include <cstdint>

namespace anyccl::drop_in {

enum Result : int {
  kSuccess = 0,
  kSystemError = 2,
  kInvalidArgument = 4,
  kInvalidUsage = 5,
  kRemoteError = 6,
  kInProgress = 7,
};

constexpr bool has_failed(int result) { return result != kSuccess && result != kInProgress; }

inline constexpr int kUnset = INT_MIN;
inline constexpr int kNoColor = -1;
inline constexpr int kShrinkAbort = 1;
inline constexpr int kZeroBlocksPolicy = 2;

struct UniqueId {
  std::array<char, 128> bytes;
};

// The start of ncclConfig_t. A program's struct may end before any field, as its `size` tells.
struct CommConfig {
  size_t size;
  unsigned magic;
  unsigned version;
  int blocking;
  int cluster_size;
  int min_blocks;
  int max_blocks;
  const char* net_name;
  int split_share;
  int traffic_class;
  const char* name;
  int collnet;
  int block_policy;
};

// ncclCollConfig_t, of which the same holds.
struct CallConfig {
  size_t size;
  unsigned magic;
  unsigned version;
  const void* extensions;
  int min_blocks;
  int max_blocks;
  int nvls_blocks;
  int cluster_size;
  const char* algorithms;
  int forces_algorithms;
  int block_policy;
  uint64_t profiler_tag;
  void* launch_event;
};

}  // namespace anyccl::drop_in
