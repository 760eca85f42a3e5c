#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace anyccl::runtime::multi_host {

// Says which ranks share a host. The hosts are numbered in the order of their lowest ranks.
class Hosts {
 public:
  // `host_ids` has an entry for each rank.
  explicit Hosts(const std::vector<uint64_t>& host_ids) {
    std::map<uint64_t, size_t> numbers;
    for (const uint64_t id : host_ids) {
      const size_t host = numbers.try_emplace(id, numbers.size()).first->second;
      if (host == ranks_.size()) ranks_.emplace_back();
      places_.push_back({host, ranks_[host].size()});
      ranks_[host].push_back(static_cast<int>(places_.size()) - 1);
    }
    for (const std::vector<int>& ranks : ranks_) fewest_ranks_ = std::min(fewest_ranks_, ranks.size());
  }

  size_t count() const { return ranks_.size(); }
  int rank_count() const { return static_cast<int>(places_.size()); }
  const std::vector<int>& ranks_on(size_t host) const { return ranks_[host]; }
  size_t host_of(int rank) const { return places_[static_cast<size_t>(rank)].host; }
  // Returns the rank's index in its host's node group.
  size_t member_of(int rank) const { return places_[static_cast<size_t>(rank)].member; }
  size_t fewest_ranks() const { return fewest_ranks_; }

 private:
  struct Place {
    size_t host;
    size_t member;
  };

  std::vector<std::vector<int>> ranks_;
  std::vector<Place> places_;
  size_t fewest_ranks_ = SIZE_MAX;
};

}  // namespace anyccl::runtime::multi_host
