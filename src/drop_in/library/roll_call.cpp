#include "drop_in/library/roll_call.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/environment.hpp"
#include "base/hash.hpp"

namespace anyccl::drop_in {
namespace {

constexpr size_t kMostSeats = 256;
constexpr const char* kLostRank = "one of its ranks on this host has failed to attach";

}  // namespace

RollCall::RollCall(std::string key) : key_(std::move(key)) {
  try {
    while (number_ < kMostSeats && !(seat_ = base::LocalSocket::listen(seat_name(number_)))) ++number_;
    if (!seat_) failure_ = base::concat("it has over ", kMostSeats, " ranks on this host");
  } catch (const std::exception& error) {
    failure_ = error.what();
  }
}

// Sockets of this kind reach no further than a host, but ANYCCL_HOST_ID can divide one.
std::string RollCall::seat_name(size_t number) const {
  const uint64_t host = base::hash_text(base::environment("ANYCCL_HOST_ID").value_or(""));
  return base::concat("anyccl/", geteuid(), "/seat/", base::hex(base::hash_text(key_, host)), "/", number);
}

size_t RollCall::count(size_t ranks) {
  if (!seat_) throw std::runtime_error(failure_);
  size_t seats = 0;
  for (; seats < ranks; ++seats) {
    if (seats == number_) continue;
    std::optional<base::LocalSocket> other = base::LocalSocket::connect(seat_name(seats));
    if (!other || other->peer().uid != geteuid()) break;
    others_.push_back(std::move(*other));
  }
  if (number_ >= seats) throw std::runtime_error(kLostRank);
  return seats;
}

// Ranks can have counted differently only if one has given up its seat in between.
std::vector<int> RollCall::exchange_ranks(int own, const std::atomic<bool>& cancelled) {
  struct Greeting {
    int rank;
    int seats;
  };
  const Greeting mine{own, static_cast<int>(others_.size() + 1)};
  for (const base::LocalSocket& other : others_) other.send(&mine, sizeof mine);
  std::vector<int> ranks = {own};
  while (ranks.size() < static_cast<size_t>(mine.seats)) {
    if (cancelled.load() || has_lost_a_rank()) throw std::runtime_error(kLostRank);
    constexpr std::chrono::milliseconds kPause(20);
    if (accepted_.size() < ranks.size() && seat_.value().wait_readable(kPause)) {
      std::optional<base::LocalSocket> other = seat_.value().accept();
      if (other && other->peer().uid == geteuid()) accepted_.push_back(std::move(*other));
    }
    if (accepted_.size() < ranks.size() || !accepted_.back().wait_readable(kPause)) continue;
    Greeting theirs{};
    if (accepted_.back().receive(&theirs, sizeof theirs) != sizeof theirs || theirs.seats != mine.seats)
      throw std::runtime_error(kLostRank);
    ranks.push_back(theirs.rank);
  }
  std::ranges::sort(ranks);
  return ranks;
}

bool RollCall::has_lost_a_rank() {
  bool has_lost = false;
  std::erase_if(others_, [&](const base::LocalSocket& other) {
    char success = 0;
    if (!other.wait_readable({})) return false;
    if (other.receive(&success, 1) != 0) return true;
    has_lost = true;
    return false;
  });
  return has_lost;
}

void RollCall::announce_success() const try {
  for (const base::LocalSocket& other : accepted_) other.send("", 1);
  while (const std::optional<base::LocalSocket> other = seat_ ? seat_->accept() : std::nullopt) other->send("", 1);
} catch (const std::exception&) {
  return;  // Only a rank that has been asleep in the last step of attaching would have needed the news.
}

}  // namespace anyccl::drop_in
