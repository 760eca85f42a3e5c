#include "runtime/backends/direct/direct_backend.hpp"

#include <algorithm>
#include <future>

#include "base/reused.hpp"
#include "base/threads.hpp"
#include "runtime/backends/direct/link_check.hpp"
#include "runtime/gpu/exit.hpp"
#include "runtime/gpu/own_kernels.hpp"

namespace anyccl::runtime::direct {
namespace {

class GpuBuffer final : public Buffer {
 public:
  GpuBuffer(Gpu& gpu, size_t bytes) : gpu_(gpu), data_(gpu.allocate(bytes)) {}
  GpuBuffer(const GpuBuffer&) = delete;
  GpuBuffer& operator=(const GpuBuffer&) = delete;
  ~GpuBuffer() override {
    if (!owner_.forked_since()) gpu_.free(data_);
  }

  void* data() const override { return data_; }

 private:
  Gpu& gpu_;
  void* data_;
  base::ProcessMark owner_;
};

GpuDriver& driver_for(const DeviceName& name) {
  if (name.vendor) return *name.vendor == Vendor::nvidia ? GpuDriver::cuda() : GpuDriver::hip();
  try {
    return GpuDriver::cuda();
  } catch (const Failure& nvidia) {
    try {
      return GpuDriver::hip();
    } catch (const Failure& amd) {
      fail(ANYCCL_UNAVAILABLE, "no GPU can be used. NVIDIA: ", nvidia.what(), ". AMD: ", amd.what());
    }
  }
}

}  // namespace

// Gives each communicator's messages in a group to one kernel.
class MessageLauncher final : public GroupLauncher {
 public:
  Kind kind() const override { return Kind::own_messages; }

  void launch(std::span<const Entry> entries) override {
    const base::Reused<std::vector<const Call*>> calls;
    for (const Entry& first : entries) {
      if (&*std::ranges::find(entries, first.backend, &Entry::backend) != &first) continue;
      calls->clear();
      for (const Entry& entry : entries) {
        if (entry.backend == first.backend) calls->push_back(entry.call);
      }
      auto& backend = dynamic_cast<DirectBackend&>(*first.backend);
      const Gpu::Scope scope(backend.gpu());
      backend.enqueue_messages(*calls, backend.is_capturing(first.call->stream));
    }
  }
};

DirectBackend::DirectBackend(const std::shared_ptr<NodeGroup>& members, Gpu& gpu, std::string settings,
                             const Tuning& tuning, const Kernels& kernels, const std::shared_ptr<QueueWatch>& shared)
    : QueuedBackend(
          members, &gpu,
          shared ? shared : QueueWatch::start(std::make_shared<Monitor>(members, &gpu), &gpu, members, nullptr)),
      is_sharing_queue_(shared != nullptr),
      settings_(std::move(settings)),
      tuning_(tuning),
      kernels_(kernels),
      message_order_(gpu) {
  while (channel_orders_.size() < tuning.streams) channel_orders_.emplace_back(gpu);
}

DirectBackend::~DirectBackend() {
  // A back end that has failed to start must leave the queue to the one with which it shares it.
  if (!workspace_ && is_sharing_queue_) return;
  if (!queue()->retire()) {
    queue()->keep(std::move(workspace_));
  } else if (workspace_ && queue()->hurries()) {
    workspace_->abandon();
  } else if (workspace_) {
    // The QueueWatch does not see the replays of our kernels. The KernelWatch still does, so this wait has a deadline.
    if (queue()->launch_check().has_captured() && !node().faulted() && !process_is_exiting()) gpu()->drain();
    workspace_->release(true);
  }
}

void DirectBackend::allocate_workspace() {
  const Gpu::RelaxedCapture beside_other_captures(*gpu());
  Agreement agreement(node(), "starting the direct back end");
  auto workspace = std::make_shared<Workspace>(agreement, *gpu(), tuning_, queue()->monitor(), shared_node());
  check_links(agreement, *gpu(), {*gpu(), kernels_, *workspace, tuning_, nullptr});
  workspace_ = std::move(workspace);
}

Path DirectBackend::choose_path(const Call& call) {
  Path path{.placement = place(tuning_, call, node().size(), heaps_).hash, .route = CallRoute::own_kernels};
  // Only two ranks know of a message, so it must not change the channels that the streams get.
  if (is_capturing(call.stream))
    path.channel = static_cast<uint16_t>(is_made_of_messages(call.kind) ? 1 : channel_for_capture(call.stream));
  return path;
}

// Launching a kernel never waits for a peer, so the collectives of a group need no launcher.
bool DirectBackend::enqueue(const Call& call, Path path) {
  if (is_made_of_messages(call.kind)) {
    enqueue_messages(std::array{&call}, path.channel != 0);
    return false;
  }
  GraphOrder* const order =
      path.channel != 0 && tuning_.order_graphs != 0 ? &channel_orders_[path.channel - 1U] : nullptr;
  if (path.channel == 0) follow_earlier_calls(call.stream);
  if (order != nullptr) order->before_captured(call.stream);
  const bool fused = launcher().launch_collective(
      call, path.channel, path.placement != 0 ? place(tuning_, call, node().size(), heaps_) : Placement());
  if (order != nullptr) order->after_captured(call.stream);
  return fused;
}

GroupLauncher* DirectBackend::group_launcher(const Call& call) {
  static auto* const launcher = new MessageLauncher;
  return is_made_of_messages(call.kind) ? launcher : nullptr;
}

// The kernel runs on the first call's stream, and the other calls' streams are joined with that around it.
void DirectBackend::enqueue_messages(std::span<const Call* const> calls, bool captured) {
  void* const stream = calls[0]->stream;
  if (!captured) follow_earlier_calls(stream);
  for (const Call* call : calls) gpu()->make_wait(stream, call->stream);
  const bool orders = tuning_.order_graphs != 0;
  if (orders) captured ? message_order_.before_captured(stream) : message_order_.before_queued(stream);
  launcher().launch_messages(calls, stream);
  if (orders) captured ? message_order_.after_captured(stream) : message_order_.after_queued(stream);
  for (const Call* call : calls) gpu()->make_wait(call->stream, stream);
}

// The driver may be blocked by the very work that is to be released, so this waits for it only briefly.
void DirectBackend::silence() {
  if (!workspace_) return;
  std::packaged_task<void()> task([workspace = workspace_, gpu = gpu()] { workspace->silence(*gpu); });
  const std::future<void> done = task.get_future();
  base::start_background_thread("anyccl-silence", std::move(task));
  done.wait_for(std::chrono::milliseconds(500));
}

// The calls outside graphs must not overlap, even if they are on different streams.
void DirectBackend::follow_earlier_calls(void* stream) {
  if (identity_of(stream) != last_stream_)
    queue()->tracker().order_after(std::exchange(last_stream_, identity_of(stream)), stream);
}

std::unique_ptr<Buffer> DirectBackend::allocate(size_t bytes) {
  return std::make_unique<GpuBuffer>(*gpu(), std::max<size_t>(bytes, 1));
}

void DirectBackend::on_heap_created(const std::shared_ptr<const Region>& region) {
  admit_peer_memory(*gpu(), region);
  std::erase_if(heaps_, [](const std::weak_ptr<const Region>& heap) { return heap.expired(); });
  if (std::ranges::count(region->peers, nullptr) == 0) heaps_.push_back(region);
}

std::unique_ptr<Backend> DirectBackend::split(const Split& request) {
  return request.node ? make_backend(request.node, *gpu(), settings_, nullptr) : nullptr;
}

// The first streams that capture get a channel each, and all later ones share the last channel.
size_t DirectBackend::channel_for_capture(void* stream) {
  const auto index =
      static_cast<size_t>(std::ranges::find(capturing_streams_, identity_of(stream)) - capturing_streams_.begin());
  if (index == capturing_streams_.size() && index + 1 < tuning_.streams)
    capturing_streams_.push_back(identity_of(stream));
  return 1 + index;
}

Gpu& choose_gpu(const DeviceName& name, int local_rank) {
  const GpuDriver& driver = driver_for(name);
  Gpu& gpu = driver.gpu(name.ordinal.value_or(local_rank % driver.gpu_count()));
  check_has_kernels(gpu);
  return gpu;
}

std::optional<std::string> obstacle_for(const NodeGroup& node) {
  if (!node.has_all_ranks()) return "the direct back end needs all ranks on one host";
  if (node.size() > device::direct::kMostRanks)
    return base::concat("the direct back end takes at most ", device::direct::kMostRanks, " ranks, not ", node.size());
  return std::nullopt;
}

std::unique_ptr<DirectBackend> make_backend(const std::shared_ptr<NodeGroup>& node, Gpu& gpu,
                                            const std::string& settings, const std::shared_ptr<QueueWatch>& queue,
                                            WithWorkspace with_workspace) {
  if (const std::optional<std::string> obstacle = obstacle_for(*node)) fail(ANYCCL_UNSUPPORTED, *obstacle);
  Agreement agreement(*node, "starting the direct back end");
  const Tuning tuning = agree_on_tuning(agreement, gpu, settings);
  std::unique_ptr<DirectBackend> backend;
  agreement.run_on_all([&] {
    free_deferred_regions();
    backend = std::make_unique<DirectBackend>(node, gpu, settings, tuning, Kernels(gpu, node->size()), queue);
  });
  if (with_workspace == WithWorkspace::yes) backend->allocate_workspace();
  return backend;
}

}  // namespace anyccl::runtime::direct
