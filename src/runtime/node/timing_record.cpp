#include "runtime/node/timing_record.hpp"

#include <bit>
#include <cmath>

namespace anyccl::runtime {

// A short job needs every sample that it can get. After those the level settles at 8 to 32 samples a second.
Timing TimingRecord::begin(uint64_t sequence) {
  using namespace std::chrono_literals;
  constexpr uint64_t kUnlimited = 256;
  constexpr uint64_t kBatch = 16;
  const base::Clock::time_point now = base::Clock::now();
  const Timing timing{sequence, static_cast<uint64_t>(std::popcount(mask_)), now.time_since_epoch() / 1ns};
  ++begun_;
  lower_level_if_slow(sequence, now);
  if (++in_batch_ < kBatch) return timing;
  if (now - batch_began_at_ < 500ms && begun_ >= kUnlimited) mask_ = ~(~mask_ >> 1);
  start_batch(sequence, now);
  return timing;
}

void TimingRecord::lower_level_if_slow(uint64_t sequence, base::Clock::time_point now) {
  constexpr double kLeastPerSecond = 8;
  if (now - batch_began_at_ <= std::chrono::seconds(2)) return;
  const double per_second = static_cast<double>(sequence - batch_began_with_) / base::to_seconds(now - batch_began_at_);
  while (mask_ != 0 && per_second < std::ldexp(kLeastPerSecond, std::popcount(mask_))) mask_ <<= 1;
  start_batch(sequence, now);
}

void TimingRecord::start_batch(uint64_t sequence, base::Clock::time_point now) {
  in_batch_ = 0;
  batch_began_with_ = sequence;
  batch_began_at_ = now;
}

void TimingRecord::add(const Timing& timing) {
  const uint64_t added = added_.load(std::memory_order_relaxed);
  timings_[added % kKept].write(timing);
  added_.store(added + 1, std::memory_order_release);
}

std::vector<Timing> TimingRecord::recent() const {
  std::vector<Timing> timings;
  const uint64_t added = added_.load(std::memory_order_acquire);
  for (uint64_t i = added - std::min<uint64_t>(added, kKept); i < added; ++i) {
    if (const std::optional<Timing> timing = timings_[i % kKept].read()) timings.push_back(*timing);
  }
  // The rank may have overwritten the oldest ones meanwhile.
  std::ranges::sort(timings, {}, &Timing::sequence);
  return timings;
}

}  // namespace anyccl::runtime
