#include "runtime/node/extent_allocator.hpp"

#include <algorithm>
#include <bit>

#include "base/align.hpp"

namespace anyccl::runtime {
namespace {

uint64_t bit_of(uint64_t granule) { return uint64_t{1} << (granule % 64); }

uint64_t start_of_next_word(uint64_t granule) { return (granule | 63) + 1; }

// The bits of the granules from `first` up to `end`, as far as they lie in the word of `first`.
uint64_t bits_of(uint64_t first, uint64_t end) {
  return ~uint64_t{0} >> (64 - (std::min(end, start_of_next_word(first)) - first)) << (first % 64);
}

}  // namespace

ExtentAllocator::ExtentAllocator(void* state, uint64_t reserved, uint64_t capacity)
    : used_(static_cast<Word*>(state)),
      last_(used_ + words_for(capacity)),
      first_granule_(base::round_up(reserved, kGranule) / kGranule),
      granules_(capacity / kGranule) {}

std::optional<Extent> ExtentAllocator::allocate(size_t bytes) {
  const uint64_t count = (std::max<size_t>(bytes, 1) - 1) / kGranule + 1;
  for (uint64_t first = first_granule_;;) {
    first = next_granule(first, granules_, false);
    if (count > granules_ - first) return std::nullopt;
    const uint64_t end = first + count;
    if (const uint64_t taken = next_granule(first, end, true); taken != end) {
      first = taken;
    } else if (claim(first, end)) {
      last_[(end - 1) / 64].fetch_or(bit_of(end - 1));
      return Extent{first * kGranule, count * kGranule};
    }
  }
}

void ExtentAllocator::release(Extent extent) {
  const uint64_t end = (extent.offset + extent.bytes) / kGranule;
  last_[(end - 1) / 64].fetch_and(~bit_of(end - 1));
  unclaim(extent.offset / kGranule, end);
}

bool ExtentAllocator::is_allocated(Extent extent) const {
  const auto is_set = [](const Word* map, uint64_t granule) {
    return (map[granule / 64].load() & bit_of(granule)) != 0;
  };
  const uint64_t first = extent.offset / kGranule;
  const bool starts_here = is_set(used_, first) && (!is_set(used_, first - 1) || is_set(last_, first - 1));
  return starts_here && is_set(last_, first + extent.bytes / kGranule - 1);
}

uint64_t ExtentAllocator::next_granule(uint64_t from, uint64_t limit, bool used) const {
  for (; from < limit; from = start_of_next_word(from)) {
    const uint64_t word = used_[from / 64].load();
    const uint64_t found = (used ? word : ~word) & bits_of(from, limit);
    if (found != 0) return from / 64 * 64 + static_cast<uint64_t>(std::countr_zero(found));
  }
  return limit;
}

bool ExtentAllocator::claim(uint64_t first, uint64_t end) {
  for (uint64_t granule = first; granule < end; granule = start_of_next_word(granule)) {
    const uint64_t wanted = bits_of(granule, end);
    Word& word = used_[granule / 64];
    uint64_t seen = word.load();
    do {
      if ((seen & wanted) != 0) {
        unclaim(first, granule);
        return false;
      }
    } while (!word.compare_exchange_weak(seen, seen | wanted));
  }
  return true;
}

void ExtentAllocator::unclaim(uint64_t first, uint64_t end) {
  for (; first < end; first = start_of_next_word(first)) used_[first / 64].fetch_and(~bits_of(first, end));
}

}  // namespace anyccl::runtime
