#include "runtime/queue/queued_backend.hpp"

#include "runtime/progress/operation.hpp"

namespace anyccl::runtime {
namespace {

constexpr uint64_t kCompareEvery = 64;

// A stream is over when it is idle and the team has queued the same calls: a library that is given unequal counts
// may well finish, with wrong data.
class StreamWait final : public Operation {
 public:
  StreamWait(Team& team, Gpu* gpu, Watchdog& watchdog, void* stream)
      : Operation(team), gpu_(gpu), watchdog_(watchdog), stream_(stream) {}

  Progress advance() override {
    if (!collectives_) {
      if (gpu_ != nullptr && !gpu_->is_idle(stream_)) {
        const uint64_t heartbeat = watchdog_.heartbeat();
        return std::exchange(heartbeat_, heartbeat) != heartbeat ? Progress::some : Progress::none;
      }
      collectives_ = watchdog_.tracker().poll(false).finished_collectives;
    }
    const bool all_queued = missing().empty();
    watchdog_.comparer().compare_all();
    return all_queued ? Progress::done : Progress::none;
  }

  MemberSet missing() const override { return collectives_ ? lagging(team(), *collectives_) : suspects(team()); }
  // While the stream runs, the watchdog knows better who is needed.
  MemberSet vital() const override { return collectives_ ? missing() : MemberSet{}; }
  // Queued calls are under the watchdog's deadline, which should speak first.
  WaitStyle wait_style() const override {
    using namespace std::chrono_literals;
    return {.spin_for = {}, .yield_for = 2ms, .grace = 200ms};
  }

 private:
  Gpu* gpu_;
  Watchdog& watchdog_;
  void* stream_;
  uint64_t heartbeat_ = 0;
  std::optional<uint64_t> collectives_;
};

}  // namespace

void QueuedBackend::await_stream(void* stream) {
  team().throw_if_faulted();
  const Gpu::Scope scope(gpu_);
  if (gpu_ != nullptr && gpu_->is_capturing(stream)) {
    fail(ANYCCL_INVALID_ARGUMENT, "wait: the stream is being captured in a graph");
  }
  StreamWait wait(team(), gpu_, *watchdog_, stream);
  drive(wait);
}

void QueuedBackend::follow(const Tracker::Ticket& ticket) {
  watchdog_->tracker().after(ticket);
  // The watchdog alone could be outrun, and would then find the differing calls overwritten.
  if (ticket.collectives % kCompareEvery == 0 && team().size() > 1) {
    compare_collectives(team(), (team().me() + 1) % team().size());
  }
}

void QueuedBackend::check_buffers(const Call& call, BufferSizes sizes) const {
  if (gpu_ == nullptr) return;
  if (sizes.in != 0) check_buffer(call, "in", call.in);
  if (sizes.out != 0) check_buffer(call, "out", call.out);
  if (call.norm == nullptr || sizes.out == 0) return;
  check_buffer(call, "residual", call.norm->residual);
  check_buffer(call, "weight", call.norm->weight);
}

void QueuedBackend::check_on_gpu(const char* function, const char* name, const void* buffer) const {
  // Asking the driver would be a good part of a call's cost, and programs use the same buffers again and again.
  const uintptr_t page = reinterpret_cast<uintptr_t>(buffer) / 4096;
  std::atomic<uintptr_t>& known = gpu_pages_[base::mix(0, page) % gpu_pages_.size()];
  if (page != 0 && known.load(std::memory_order_relaxed) == page) return;
  const Gpu::Scope scope(gpu_);
  if (gpu_->holds(buffer)) return known.store(page, std::memory_order_relaxed);
  fail(ANYCCL_INVALID_ARGUMENT, function, ": `", name, "` is not GPU memory, but this communicator is on ",
       gpu_->name(), "; take the buffer from anyccl_alloc, or use a communicator on \"cpu\"");
}

void QueuedBackend::check_buffer(const Call& call, const char* name, const void* buffer) const {
  check_on_gpu(call.name(), name, buffer);
  // A misaligned load would ruin the whole GPU context.
  if (traits(call.kind).reduces && (reinterpret_cast<uintptr_t>(buffer) & (traits(call.dtype).bytes - 1)) != 0) {
    fail(ANYCCL_INVALID_ARGUMENT, call.name(), ": `", name, "` is not aligned for ", traits(call.dtype).name);
  }
}

}  // namespace anyccl::runtime
