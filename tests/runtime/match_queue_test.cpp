#include "runtime/comm/match_queue.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

namespace anyccl::test {
namespace {

TEST(MatchQueue, FindsWhatASearchFromTheOldestEntryFinds) {
  struct Entry {
    int peer;
    int tag;
    int value;
  };
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  runtime::MatchQueue<int> queue;
  std::vector<Entry> entries;
  for (int step = 0; step < 20000; ++step) {
    const int peer = random() % 5 == 0 ? ANYCCL_ANY_RANK : static_cast<int>(random() % 4);
    const int tag = static_cast<int>(random() % 3) - 1;
    const auto from_peer = [&](const Entry& entry) {
      return entry.peer == peer || entry.peer == ANYCCL_ANY_RANK || peer == ANYCCL_ANY_RANK;
    };
    if (peer != ANYCCL_ANY_RANK) {
      ASSERT_EQ(queue.has_any_for(peer), std::ranges::any_of(entries, from_peer));
    }
    if (random() % 9 < 4) {
      queue.add(peer, tag, step);
      entries.push_back({peer, tag, step});
      continue;
    }
    const auto oldest = std::ranges::find_if(entries, [&](const Entry& e) { return e.tag == tag && from_peer(e); });
    ASSERT_EQ(queue.take(peer, tag).value_or(-1), oldest != entries.end() ? oldest->value : -1);
    if (oldest != entries.end()) entries.erase(oldest);
  }
}

}  // namespace
}  // namespace anyccl::test
