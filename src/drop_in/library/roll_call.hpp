#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "base/local_socket.hpp"

namespace anyccl::drop_in {

// Finds out which ranks of a new communicator are on this host and have the drop-in. It must not use the
// communicator, since a rank without the drop-in would never answer, and no deadline can tell such a rank from a late
// one.
//
// Creating a communicator is a barrier: it ends on no rank before all have begun it. So each rank takes a seat before
// it begins, and counts the seats when it has ended. A seat is a local socket whose name has the communicator's key and
// the lowest number that was free.
//
// Invariant: a rank that finds all seats taken holds its own until the ranks have attached or failed to. So if all have
// the drop-in, all find all seats taken, however late they look. If one lacks it, none does. A rank that dies or fails
// gives up its seat: those that look later find it empty, and the others see their connection to it end.
class RollCall {
 public:
  // It never throws. A rank that cannot take a seat counts as one without the drop-in.
  explicit RollCall(std::string key);

  // Returns how many of the communicator's ranks have a seat on this host. It throws if this one has none.
  size_t count(size_t ranks);
  // Returns their ranks in ascending order. All of them call it after count(), and it throws if one gives up its seat.
  std::vector<int> exchange_ranks(int own, const std::atomic<bool>& cancelled);
  // Whether a rank has given up its seat without having attached.
  bool has_lost_a_rank();
  void announce_success() const;

  // One rank of each host speaks for all.
  bool speaks() const { return number_ == 0 || !seat_; }

 private:
  std::string seat_name(size_t number) const;

  std::string key_;
  size_t number_ = 0;
  std::optional<base::LocalSocket> seat_;
  std::string failure_;
  std::vector<base::LocalSocket> others_;
  std::vector<base::LocalSocket> accepted_;
};

}  // namespace anyccl::drop_in
