#pragma once

#include <deque>

#include "runtime/cross_host/messages.hpp"

namespace anyccl::runtime::cross_host {

// Joins the hosts' arrivals into those of the whole communicator.
class JobArrivals {
 public:
  explicit JobArrivals(size_t size) : size_(size) {}

  // A report may repeat arrivals of an earlier one.
  void add(const HostReport& report) {
    uint64_t& newest = newest_of_host_[report.id()];
    for (const Arrival& arrival : report.arrivals) {
      if (arrival.sequence <= newest) continue;
      newest = arrival.sequence;
      Arrival& joint = open_[arrival.sequence];
      joint.merge(arrival);
      if (report.id() == 0) joint.called_at_ns = arrival.called_at_ns;  // All times must come from one clock.
      if (joint.ranks != size_) continue;
      complete_.push_back(joint);
      // Hosts report in order, so an earlier call that is still open has not been timed by all.
      open_.erase(open_.begin(), open_.upper_bound(arrival.sequence));
    }
    while (complete_.size() > TimingRecord::kKept) complete_.pop_front();
    while (open_.size() > 4 * TimingRecord::kKept) open_.erase(open_.begin());
  }

  LateRanks late_ranks() const { return find_late_ranks(std::vector(complete_.begin(), complete_.end()), size_); }

 private:
  size_t size_;
  std::map<HostId, uint64_t> newest_of_host_;
  std::map<uint64_t, Arrival> open_;
  std::deque<Arrival> complete_;
};

}  // namespace anyccl::runtime::cross_host
