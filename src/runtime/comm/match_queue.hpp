#pragma once

#include <climits>
#include <cstdint>
#include <map>
#include <optional>
#include <tuple>

#include "anyccl/anyccl.h"

namespace anyccl::runtime {

// Holds the receives that wait for a message, or the messages that wait for a receive. An entry matches a peer and a
// tag if the tags are equal, and the peers are equal or one of them is ANYCCL_ANY_RANK. Finding the oldest match never
// looks at other tags, or at more than one entry for each peer.
template <class Value>
class MatchQueue {
 public:
  void add(int peer, int tag, Value value) {
    entries_.emplace(Key{tag, peer, added_++}, value);
    ++counts_[peer];
  }

  // Removes and returns the oldest entry that matches.
  std::optional<Value> take(int peer, int tag) {
    auto oldest = entries_.end();
    auto entry = entries_.lower_bound({tag, INT_MIN, 0});
    while (entry != entries_.end() && std::get<0>(entry->first) == tag) {
      const int its_peer = std::get<1>(entry->first);
      const bool matches = its_peer == peer || its_peer == ANYCCL_ANY_RANK || peer == ANYCCL_ANY_RANK;
      if (matches && (oldest == entries_.end() || std::get<2>(entry->first) < std::get<2>(oldest->first)))
        oldest = entry;
      if (its_peer >= peer && peer != ANYCCL_ANY_RANK) break;
      entry = entries_.lower_bound({tag, peer != ANYCCL_ANY_RANK ? peer : its_peer + 1, 0});
    }
    if (oldest == entries_.end()) return std::nullopt;
    --counts_[std::get<1>(oldest->first)];
    const Value value = oldest->second;
    entries_.erase(oldest);
    return value;
  }

  // Whether an entry with any tag matches this peer.
  bool has_any_for(int peer) { return counts_[peer] != 0 || counts_[ANYCCL_ANY_RANK] != 0; }

 private:
  using Key = std::tuple<int, int, uint64_t>;  // The tag, the peer, and the order in which entries were added.

  std::map<Key, Value> entries_;
  std::map<int, size_t> counts_;
  uint64_t added_ = 0;
};

}  // namespace anyccl::runtime
