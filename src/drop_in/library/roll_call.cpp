#include "drop_in/library/roll_call.hpp"

#include <unistd.h>

#include "base/environment.hpp"
#include "base/hash.hpp"

namespace anyccl::drop_in {
namespace {

constexpr size_t kMostSeats = 256;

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

std::optional<std::string> RollCall::count(size_t ranks) {
  if (!seat_) return failure_;
  for (size_t number = 0; number < ranks; ++number) {
    if (number == number_) continue;
    std::optional<base::LocalSocket> other = base::LocalSocket::connect(seat_name(number));
    if (!other || other->peer().uid != geteuid() || number_ >= ranks)
      return "some of its ranks are on other hosts, or are not under `anyccl exec` with the same settings";
    others_.push_back(std::move(*other));
  }
  return std::nullopt;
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
  while (const std::optional<base::LocalSocket> other = seat_ ? seat_->accept() : std::nullopt) other->send("", 1);
} catch (const std::exception&) {
  return;  // Only a rank that has been asleep in the last step of attaching would have needed the news.
}

}  // namespace anyccl::drop_in
