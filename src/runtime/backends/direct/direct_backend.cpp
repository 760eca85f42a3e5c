#include "runtime/backends/direct/direct_backend.hpp"

#include <algorithm>

#include "base/environment.hpp"
#include "runtime/backends/direct/link_check.hpp"
#include "runtime/gpu/exit.hpp"
#include "runtime/gpu/launch.hpp"
#include "runtime/gpu/own_kernels.hpp"
#include "runtime/norm/norm.hpp"

namespace anyccl::runtime::direct {
namespace {

using device::direct::Arguments;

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

DirectBackend::DirectBackend(const std::shared_ptr<NodeGroup>& members, Gpu& gpu, std::string overrides,
                             std::shared_ptr<Workspace> workspace, std::shared_ptr<QueueWatch> watch)
    : QueuedBackend(members, &gpu, std::move(watch)),
      overrides_(std::move(overrides)),
      workspace_(std::move(workspace)) {}

DirectBackend::~DirectBackend() {
  if (queue()->retire()) {
    // The QueueWatch does not see the replays of our kernels. The KernelWatch still does, so this wait has a deadline.
    if (!capturing_streams_.empty() && !node().faulted() && !process_is_exiting()) gpu()->drain();
    workspace_->release(true);
  } else {
    queue()->keep(std::move(workspace_));
  }
}

void DirectBackend::check(const Call& call, BufferSizes sizes) {
  check_supported(call.kind);
  check_buffers(call, sizes);
  if (!has_channel_for(call.stream)) refuse_another_stream();
}

Path DirectBackend::choose_path(const Call& call) {
  return {.placement = place(call).hash,
          .channel = static_cast<uint16_t>(is_capturing(call.stream) ? claim_channel(call.stream) : 0),
          .route = CallRoute::own_kernels};
}

// Launching a kernel never waits for a peer, so the calls of a group need no launcher.
bool DirectBackend::enqueue(const Call& call, Path path) {
  // The calls on a channel must not overlap, even if they are on different streams.
  if (path.channel == 0 && identity_of(call.stream) != last_stream_)
    queue()->tracker().order_after(std::exchange(last_stream_, identity_of(call.stream)), call.stream);
  if (call.count == 0 && call.kind != ANYCCL_BARRIER) return false;
  return launch(call, path.channel, path.placement != 0 ? place(call) : Placement());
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
  return request.node ? make_backend(request.node, *gpu(), overrides_, nullptr) : nullptr;
}

// Only the newest channel can be freed, because freeing another would renumber those after it.
void DirectBackend::release_channel(void* stream) {
  if (!capturing_streams_.empty() && capturing_streams_.back() == identity_of(stream)) capturing_streams_.pop_back();
}

bool DirectBackend::has_channel_for(void* stream) const {
  if (capturing_streams_.size() < tuning().streams || std::ranges::count(capturing_streams_, identity_of(stream)) != 0)
    return true;
  const Gpu::Scope scope(gpu());
  return !is_capturing(stream);
}

void DirectBackend::refuse_another_stream() const {
  fail(ANYCCL_UNSUPPORTED, "the direct back end lets ", tuning().streams,
       " streams capture a communicator's calls, and this is one more; raise that with "
       "ANYCCL_DIRECT_TUNING=streams=N");
}

size_t DirectBackend::claim_channel(void* stream) {
  const auto index =
      static_cast<size_t>(std::ranges::find(capturing_streams_, identity_of(stream)) - capturing_streams_.begin());
  // check() cannot catch this in a group, whose calls are all checked before the first one claims a channel.
  if (index == tuning().streams) refuse_another_stream();
  if (index == capturing_streams_.size()) capturing_streams_.push_back(identity_of(stream));
  return 1 + index;
}

std::shared_ptr<const Region> DirectBackend::heap_holding(const void* buffer, size_t bytes) const {
  for (const std::weak_ptr<const Region>& known : heaps_) {
    if (std::shared_ptr<const Region> heap = known.lock(); heap && heap->holds(buffer, bytes)) return heap;
  }
  return nullptr;
}

DirectBackend::Placement DirectBackend::place(const Call& call) const {
  if (heaps_.empty() || !could_be_symmetric(tuning(), call, node().size())) return {};
  const size_t bytes = larger_buffer(call, node().size());
  Placement placement;
  uint64_t hash = 0;
  const auto locate = [&](const void* buffer, std::shared_ptr<const Region>& heap) {
    heap = heap_holding(buffer, bytes);
    if (heap) hash = base::mix(hash + heap->id, heap->offset_of(buffer));
    return heap != nullptr;
  };
  if (call.kind != ANYCCL_ALL_GATHER && !locate(call.in, placement.in)) return {};
  if (call.kind != ANYCCL_REDUCE_SCATTER && !locate(call.out, placement.out)) return {};
  placement.hash = static_cast<uint32_t>(hash) | 1;
  return placement;
}

// Returns whether the kernel includes the call's norm.
bool DirectBackend::launch(Call call, size_t channel, const Placement& placement) {
  if (!call.has_output(node().info().rank)) call.out = nullptr;
  const KernelPlan plan = plan_for(tuning(), call, node().size(), placement.hash != 0);
  Arguments arguments = workspace_->arguments(channel, call, plan);
  for (size_t rank = 0; rank < node().size(); ++rank) {
    if (placement.in) arguments.inputs[rank] = placement.in->peers[rank] + placement.in->offset_of(call.in);
    if (placement.out) arguments.outputs[rank] = placement.out->peers[rank] + placement.out->offset_of(call.out);
  }
  const bool fast = is_fast(plan, call);
  void* kernel =
      is_one_shot(plan, call) ? workspace_->one_shot_kernel(call.dtype) : workspace_->kernel(plan.algorithm, fast);
  Grid grid = grid_for(plan);
  const bool fused = call.norm != nullptr && is_fusable(tuning(), plan, call);
  if (fused) {
    arguments.norm = norm_arguments(*call.norm);
    kernel = workspace_->fused_kernel();
    // The LL protocol does not depend on the grid, so this rank may fuse even if a peer cannot.
    grid = {static_cast<unsigned>(std::clamp(call.norm->rows, plan.blocks, tuning().blocks)), device::direct::kThreads};
  }
  grid.pdl = fast && workspace_->may_use_pdl(grid.blocks);
  arguments.uses_pdl = grid.pdl ? 1 : 0;
  launch_kernel(*gpu(), kernel, grid, &arguments, call.stream);
  return fused;
}

Gpu& choose_gpu(const DeviceName& name, int local_rank) {
  const GpuDriver& driver = driver_for(name);
  Gpu& gpu = driver.gpu(name.ordinal.value_or(local_rank % driver.gpu_count()));
  check_has_kernels(gpu);
  return gpu;
}

void check_supported(anyccl_collective kind) {
  if (supports(kind)) return;
  fail(ANYCCL_UNSUPPORTED, traits(kind).name,
       ": the direct back end has all_reduce, reduce, reduce_scatter, all_gather and barrier; use hybrid for the rest");
}

std::optional<std::string> obstacle_for(const NodeGroup& node) {
  if (!node.has_all_ranks()) return "the direct back end needs all ranks on one host";
  if (node.size() > device::direct::kMostRanks)
    return base::concat("the direct back end takes at most ", device::direct::kMostRanks, " ranks, not ", node.size());
  return std::nullopt;
}

std::string tuning_overrides() {
  std::string overrides = base::environment("ANYCCL_DIRECT_TUNING").value_or("");
  tuning_for(1, 1, overrides);
  return overrides;
}

std::unique_ptr<DirectBackend> make_backend(const std::shared_ptr<NodeGroup>& node, Gpu& gpu,
                                            const std::string& overrides, std::shared_ptr<QueueWatch> queue) {
  if (const std::optional<std::string> obstacle = obstacle_for(*node)) fail(ANYCCL_UNSUPPORTED, *obstacle);
  const std::shared_ptr<Monitor> monitor = queue ? queue->monitor() : std::make_shared<Monitor>(node, &gpu);
  auto workspace = std::make_shared<Workspace>(monitor, node, gpu, overrides);
  Agreement agreement(*node, "starting the direct back end");
  check_links(agreement, gpu, *workspace);
  if (!queue) queue = node->fault_on_error([&] { return QueueWatch::start(monitor, &gpu, node, nullptr); });
  return std::make_unique<DirectBackend>(node, gpu, overrides, std::move(workspace), std::move(queue));
}

}  // namespace anyccl::runtime::direct
