#include "runtime/monitor/call_timer.hpp"

#include <utility>

namespace anyccl::runtime {

void CallTimer::begin(uint64_t sequence, void* stream) {
  if (timed_.empty() || timed_.back().has_ended) timed_.push_back({{}, take_event(), take_event()});
  timed_.back().timing = record_.begin(sequence);
  gpu_.record_event(timed_.back().first, stream);
}

void CallTimer::end(uint64_t sequence, void* stream) {
  if (timed_.empty() || timed_.back().has_ended || timed_.back().timing.sequence != sequence) return;
  gpu_.record_event(timed_.back().second, stream);
  timed_.back().has_ended = true;
}

void CallTimer::collect() {
  for (; !timed_.empty() && timed_.front().has_ended && gpu_.has_happened(timed_.front().second); timed_.pop_front()) {
    Timed& call = timed_.front();
    call.timing.duration_ns = static_cast<uint64_t>(gpu_.time_between(call.first, call.second).count());
    record_.add(call.timing);
    spare_events_.insert(spare_events_.end(), {call.first, call.second});
  }
}

void CallTimer::release_events() {
  for (const Timed& call : std::exchange(timed_, {}))
    spare_events_.insert(spare_events_.end(), {call.first, call.second});
  for (void* event : std::exchange(spare_events_, {})) gpu_.destroy_event(event);
}

void* CallTimer::take_event() {
  if (spare_events_.empty()) return gpu_.create_event(true);
  void* const event = spare_events_.back();
  spare_events_.pop_back();
  return event;
}

}  // namespace anyccl::runtime
