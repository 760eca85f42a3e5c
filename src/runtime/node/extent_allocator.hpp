#pragma once

#include <atomic>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace anyccl::runtime {

// A range of an arena's file.
struct Extent {
  uint64_t offset = 0;
  uint64_t bytes = 0;

  auto operator<=>(const Extent&) const = default;
};

// Hands out the extents of a file to several processes, lowest first. It takes no lock, so a process that is stopped or
// killed inside it blocks nobody; at worst, the extent that it was taking is lost.
//
// The state is a bitmap in shared memory with a bit for each granule, so freed neighbours merge by themselves. A
// process looks for a long enough run of free bits, and then sets them word by word with compare-and-swap. Only the
// process that has set a bit ever clears it. Say that ranks 0 and 1 both find the run of granules 60 to 70. Rank 0 sets
// the bits in the first word, so rank 1's compare-and-swap fails there. It clears what it had set, and looks again.
//
// A second bitmap marks the last granule of each extent, which lets a process see that a peer has freed an extent even
// when its place has been taken again.
class ExtentAllocator {
 public:
  static constexpr uint64_t kGranule = 65536;  // This is a multiple of every page size in use.

  static size_t state_bytes(uint64_t capacity) { return 2 * words_for(capacity) * sizeof(uint64_t); }

  // `state` starts as zeros. The first `reserved` bytes of the file are never handed out.
  ExtentAllocator(void* state, uint64_t reserved, uint64_t capacity);

  // Returns nothing if there is no room.
  std::optional<Extent> allocate(size_t bytes);
  void release(Extent extent);
  bool is_allocated(Extent extent) const;

 private:
  using Word = std::atomic<uint64_t>;

  static size_t words_for(uint64_t capacity) { return capacity / kGranule / 64 + 1; }
  // Returns the first granule from `from` on whose bit is `used`, or `limit` if none comes before that.
  uint64_t next_granule(uint64_t from, uint64_t limit, bool used) const;
  bool claim(uint64_t first, uint64_t end);
  void unclaim(uint64_t first, uint64_t end);

  Word* used_;
  Word* last_;
  uint64_t first_granule_;
  uint64_t granules_;
};

}  // namespace anyccl::runtime
