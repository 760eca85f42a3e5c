#include "runtime/monitor/replay_marks.hpp"

#include <new>
#include <utility>

#include "runtime/gpu/launch.hpp"

namespace anyccl::runtime {
namespace {

enum ReplayState : uint32_t { kIdle = 0, kRunning = 1, kSeenRunning = 2 };

// It is written out here, so that the vendor back end works in a build that has no compiler for GPUs.
constexpr const char* kMarkRunning = R"(.version 6.0
.target sm_50
.address_size 64
.visible .entry anyccl_mark_running(.param .u64 word) {
  .reg .u64 at;
  ld.param.u64 at, [word];
  st.volatile.u32 [at], 1;
  ret;
}
)";

}  // namespace

ReplayMarks::ReplayMarks(Gpu& gpu)
    : gpu_(gpu),
      kernel_(gpu.vendor() == Vendor::nvidia ? load_kernel(gpu, kMarkRunning, "anyccl_mark_running") : nullptr),
      word_(new(gpu.take_pinned()) std::atomic<uint32_t>(kIdle)) {}

// A graph may outlive its communicator, and would go on using its marks.
ReplayMarks::~ReplayMarks() {
  if (!is_used_) gpu_.return_pinned(word_);
  if (event_ != nullptr) leave_to_graphs(event_);
}

void ReplayMarks::before(void* stream) {
  const Capture capture(gpu_, stream);
  // The calls of a group all come here before the first gets to after().
  const bool is_marked = (is_used_ && last_capture_ == capture.id()) || tails_.has(capture);
  is_used_ = true;
  last_capture_ = capture.id();
  if (is_marked) return;
  kernel_ != nullptr ? launch_kernel(gpu_, kernel_, {1, 1}, static_cast<const void*>(&word_), stream)
                     : gpu_.write_word(word_, kRunning, stream);
}

void ReplayMarks::after(void* stream) {
  const Capture capture(gpu_, stream);
  tails_.move(capture, [&](const Nodes& after) {
    if (!gpu_.can_query_events()) return capture.add_write(word_, kIdle, after);
    if (event_ == nullptr) event_ = gpu_.create_event();
    return capture.add_event_record(event_, after);
  });
}

ReplayMarks::Status ReplayMarks::poll() {
  if (!is_used_) return {};
  uint32_t state = kRunning;
  const bool moved = word_->compare_exchange_strong(state, kSeenRunning);
  if (!gpu_.can_query_events()) return {state != kIdle, moved};
  void* const event = event_;
  if (event != nullptr && !gpu_.has_happened(event)) return {state != kIdle, moved};
  state = kSeenRunning;
  word_->compare_exchange_strong(state, kIdle);
  return {false, moved};
}

}  // namespace anyccl::runtime
