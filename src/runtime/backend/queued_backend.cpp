#include "runtime/backend/queued_backend.hpp"

#include <optional>

#include "base/hash.hpp"
#include "runtime/progress/operation.hpp"

namespace anyccl::runtime {
namespace {

// Waits until a stream is idle and the peers are seen to have queued the same calls. An idle stream alone proves
// nothing, because a library that is given unequal counts may well finish, with wrong data.
class StreamWait final : public Operation {
 public:
  StreamWait(NodeGroup& node, Gpu* gpu, QueueWatch& queue, void* stream)
      : Operation(node), gpu_(gpu), queue_(queue), stream_(stream) {}

  Progress advance() override {
    if (!collectives_) {
      if (gpu_ != nullptr && !gpu_->is_idle(stream_)) {
        const uint64_t heartbeat = queue_.heartbeat();
        return std::exchange(heartbeat_, heartbeat) != heartbeat ? Progress::some : Progress::none;
      }
      collectives_ = queue_.tracker().poll();
    }
    const bool all_queued = missing().empty();
    queue_.comparer().compare_all();
    return all_queued ? Progress::done : Progress::none;
  }

  MemberSet missing() const override { return collectives_ ? lagging(node(), *collectives_) : suspects(node()); }
  // While the stream is busy, finding lost peers is left to the monitor, which knows which of them the calls need.
  MemberSet required() const override { return collectives_ ? missing() : MemberSet{}; }
  // The grace lets the monitor reach the deadline first, since its message says more.
  WaitStyle wait_style() const override {
    using namespace std::chrono_literals;
    return {.spin_for = {}, .yield_for = 2ms, .grace = 200ms};
  }

 private:
  Gpu* gpu_;
  QueueWatch& queue_;
  void* stream_;
  uint64_t heartbeat_ = 0;
  std::optional<uint64_t> collectives_;
};

}  // namespace

void QueuedBackend::enqueue_step(const Call& step) {
  node().throw_if_faulted();
  const Gpu::Scope scope(gpu_);
  QueuedBackend& backend = route(step, false);
  const Path path = backend.choose_path(step);
  node().fault_on_error([&] { backend.enqueue(step, path); });
}

// The signature is on record already, and that is where queued back ends compare it.
void QueuedBackend::run_step(const Call& step, const Signature& /*whole*/) {
  const QueueWatch::BlockingStep monitored(*queue_);
  enqueue_step(step);
  wait(step.stream);
}

void QueuedBackend::wait(void* stream) {
  node().throw_if_faulted();
  const Gpu::Scope scope(gpu_);
  if (is_capturing(stream)) fail(ANYCCL_INVALID_ARGUMENT, "wait: the stream is being captured in a graph");
  StreamWait idle(node(), gpu_, *queue_, stream);
  run_to_completion(idle);
  // A kernel that has given up, or has been aborted, leaves the stream idle too.
  queue_->monitor()->poll_errors();
  node().throw_if_faulted();
  check_errors();
}

void QueuedBackend::check_buffers(const Call& call, BufferSizes sizes) const {
  if (gpu_ == nullptr) return;
  if (sizes.in != 0) check_buffer(call, "in", call.in);
  if (sizes.out != 0) check_buffer(call, "out", call.out);
  if (call.norm == nullptr || sizes.out == 0) return;
  check_buffer(call, "residual", call.norm->residual);
  check_buffer(call, "weight", call.norm->weight);
  if (call.norm->quantized == nullptr) return;
  check_on_gpu(call.name(), "quantized", call.norm->quantized);
  check_on_gpu(call.name(), "scales", call.norm->scales);
}

void QueuedBackend::check_on_gpu(const char* function, const char* name, const void* buffer) const {
  // Asking the driver would be a good part of a call's cost, and programs use the same buffers again and again.
  const uintptr_t page = reinterpret_cast<uintptr_t>(buffer) / 4096;
  std::atomic<uintptr_t>& known = gpu_pages_[base::mix(0, page) % gpu_pages_.size()];
  if (page != 0 && known.load(std::memory_order_relaxed) == page) return;
  const Gpu::Scope scope(gpu_);
  const std::optional<int> owner = gpu_->owner_of(buffer);
  if (!owner) {
    fail(ANYCCL_INVALID_ARGUMENT, function, ": `", name, "` is not GPU memory, but this communicator is on ",
         gpu_->name(), "; take the buffer from anyccl_alloc, or use a communicator on \"cpu\"");
  }
  if (*owner != gpu_->ordinal() && !gpu_->is_peer_memory(buffer)) {
    fail(ANYCCL_INVALID_ARGUMENT, function, ": `", name, "` is on ", device_prefix(gpu_->vendor()), ":", *owner,
         ", but this communicator is on ", gpu_->name(),
         "; call anyccl_comm_select_device before you allocate it, or take it from anyccl_alloc");
  }
  known.store(page, std::memory_order_relaxed);
}

void QueuedBackend::check_buffer(const Call& call, const char* name, const void* buffer) const {
  check_on_gpu(call.name(), name, buffer);
  // A misaligned load would be a fatal error for the whole GPU context.
  if (traits(call.kind).reduces && (reinterpret_cast<uintptr_t>(buffer) & (traits(call.dtype).bytes - 1)) != 0) {
    fail(ANYCCL_INVALID_ARGUMENT, call.name(), ": `", name, "` is not aligned for ", traits(call.dtype).name);
  }
}

}  // namespace anyccl::runtime
