#include "runtime/node/extent_allocator.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <thread>
#include <vector>

namespace anyccl::test {
namespace {

using runtime::Extent;
using runtime::ExtentAllocator;

constexpr uint64_t kGranule = ExtentAllocator::kGranule;
constexpr size_t kGranules = 300;

class ExtentAllocators : public testing::Test {
 protected:
  std::vector<uint64_t> state_ = std::vector<uint64_t>(ExtentAllocator::state_bytes(kGranules * kGranule) / 8);
  ExtentAllocator allocator_{state_.data(), kGranule, kGranules* kGranule};
};

TEST_F(ExtentAllocators, TakeTheLowestPlaceThatFitsAndKnowWhatIsAllocated) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  std::vector<bool> used(kGranules);
  used[0] = true;
  std::vector<Extent> live;
  const auto mark = [&](Extent extent, bool value) {
    std::fill_n(used.begin() + static_cast<int>(extent.offset / kGranule), extent.bytes / kGranule, value);
  };
  for (int step = 0; step < 5000; ++step) {
    if (!live.empty() && random() % 2 == 0) {
      std::swap(live[random() % live.size()], live.back());
      allocator_.release(live.back());
      ASSERT_FALSE(allocator_.is_allocated(live.back()));
      mark(live.back(), false);
      live.pop_back();
      continue;
    }
    const size_t count = 1 + random() % (2U << random() % 7);
    const auto place = std::search_n(used.begin(), used.end(), count, false);
    const std::optional<Extent> extent = allocator_.allocate(count * kGranule - random() % kGranule);
    ASSERT_EQ(extent.has_value(), place != used.end());
    if (!extent) continue;
    ASSERT_EQ(*extent, (Extent{static_cast<uint64_t>(place - used.begin()) * kGranule, count * kGranule}));
    mark(live.emplace_back(*extent), true);
    for (const Extent each : live) ASSERT_TRUE(allocator_.is_allocated(each));
  }
}

TEST_F(ExtentAllocators, RefuseWhatCanNeverFitAndLoseNothingByIt) {
  EXPECT_FALSE(allocator_.allocate(kGranules * kGranule));
  EXPECT_FALSE(allocator_.allocate(SIZE_MAX));
  EXPECT_TRUE(allocator_.allocate((kGranules - 1) * kGranule));
}

TEST_F(ExtentAllocators, NeverGiveOnePlaceToTwoThreads) {
  std::vector<std::atomic<int>> owners(kGranules);
  const auto work = [&](unsigned seed) {
    std::mt19937 random(seed);
    for (int step = 0; step < 20000; ++step) {
      const std::optional<Extent> extent = allocator_.allocate((1 + random() % 90) * kGranule);
      if (!extent) continue;
      for (const int change : {1, -1}) {
        for (uint64_t at = extent->offset; at < extent->offset + extent->bytes; at += kGranule)
          ASSERT_EQ(owners[at / kGranule].fetch_add(change), change == 1 ? 0 : 1);
      }
      allocator_.release(*extent);
    }
  };
  {
    const std::jthread first(work, 1);
    const std::jthread second(work, 2);
    work(3);
  }
  EXPECT_TRUE(allocator_.allocate((kGranules - 1) * kGranule));
}

}  // namespace
}  // namespace anyccl::test
