#include "runtime/backends/direct/direct_backend.hpp"

#include <algorithm>

#include "base/align.hpp"
#include "base/environment.hpp"
#include "runtime/backends/direct/workspace.hpp"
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

// Launching never waits for a peer, so one after the other is as good as together.
class DirectGroupRunner final : public GroupRunner {
 public:
  Order order() const override { return Order::own_kernels; }

  void run(std::span<const GroupedCall*> calls) override {
    try {
      for (const GroupedCall* entry : calls) entry->backend->run(entry->call);
    } catch (...) {
      const Failure failure = current_failure();
      for (const GroupedCall* entry : calls) entry->backend->team().raise(failure);
      throw;
    }
  }
};

// The heaps in which a call's buffers lie, where peers need to reach them.
struct Placement {
  std::shared_ptr<const Region> in;
  std::shared_ptr<const Region> out;
  uint64_t hash = 0;  // 0: the call does not run on symmetric buffers.
};

class DirectBackend final : public QueuedBackend {
 public:
  DirectBackend(const std::shared_ptr<Team>& members, Gpu& gpu, std::string overrides,
                std::shared_ptr<Workspace> workspace, std::shared_ptr<Watchdog> guard)
      : QueuedBackend(members, &gpu, std::move(guard)),
        gpu_(gpu),
        overrides_(std::move(overrides)),
        workspace_(std::move(workspace)) {}
  DirectBackend(const DirectBackend&) = delete;
  DirectBackend& operator=(const DirectBackend&) = delete;
  ~DirectBackend() override {
    if (watchdog()->retire()) {
      // The watchdog does not see replays. They end under the sentry's deadline.
      if (!capturing_streams_.empty() && !team().faulted() && !process_is_exiting()) gpu_.drain();
      workspace_->release(true);
    } else {
      watchdog()->keep(std::move(workspace_));
    }
  }

  const char* name() const override { return "direct"; }
  std::string description() const override { return "anyccl's own kernels on " + gpu_.model(); }

  bool takes(const Call& call) const override { return supports(call.kind) && has_channel_for(call.stream); }
  bool is_symmetric(const Call& call) const override { return place(call).hash != 0; }

  // Only the newest channel can go without renumbering others.
  void forget_captures(void* stream) override {
    if (!capturing_streams_.empty() && capturing_streams_.back() == identity_of(stream)) capturing_streams_.pop_back();
  }

  void check(const Call& call, BufferSizes sizes) const override {
    check_collective(call.kind);
    check_buffers(call, sizes);
    if (!has_channel_for(call.stream)) refuse_another_stream();
  }

  bool fuses(const Call& call) const override {
    return is_fusable(tuning(), plan_for(tuning(), call, team().size(), is_symmetric(call)), call);
  }

  void run(const Call& call) override {
    team().throw_if_faulted();
    const Gpu::Scope scope(&gpu_);
    const size_t channel = gpu_.is_capturing(call.stream) ? claim_channel(call.stream) : 0;
    const Placement placement = place(call);
    Signature signature = signature_of(call);
    if (!traits(call.kind).rooted) signature.root = DirectPath::encode(channel, placement.hash);
    or_fault([&] {
      Tracker& tracker = watchdog()->tracker();
      const Tracker::Ticket ticket = tracker.before(team().calls().add(signature).number, call.stream, true);
      if (channel == 0 && identity_of(call.stream) != last_stream_)
        tracker.order_after(std::exchange(last_stream_, identity_of(call.stream)), call.stream);
      if (call.count != 0 || call.kind == ANYCCL_BARRIER) launch(call, channel, placement);
      follow(ticket);
    });
  }

  GroupRunner& group_runner() override {
    static auto* const runner = new DirectGroupRunner;
    return *runner;
  }

  void wait(void* stream) override {
    await_stream(stream);
    // A kernel that gives up leaves the stream idle too.
    heed_reports();
    team().throw_if_faulted();
  }
  void heed_reports() override { workspace_->sentry().heed_report(); }

  std::unique_ptr<Buffer> allocate(size_t bytes) override {
    return std::make_unique<GpuBuffer>(gpu_, std::max<size_t>(bytes, 1));
  }

  void register_buffer(void* buffer, size_t /*bytes*/) override { check_on_gpu("register", "buffer", buffer); }

  void offer_symmetric(const std::shared_ptr<const Region>& region) override {
    std::erase_if(heaps_, [](const std::weak_ptr<const Region>& heap) { return heap.expired(); });
    if (std::ranges::count(region->peers, nullptr) == 0) heaps_.push_back(region);
  }

  std::unique_ptr<Backend> split(std::shared_ptr<Team> members, int /*color*/,
                                 const std::vector<int>& /*ranks*/) override {
    return members ? make_backend(members, gpu_, overrides_, nullptr) : nullptr;
  }

 private:
  const Tuning& tuning() const { return workspace_->tuning(); }

  bool has_channel_for(void* stream) const {
    if (capturing_streams_.size() < tuning().streams ||
        std::ranges::count(capturing_streams_, identity_of(stream)) != 0)
      return true;
    const Gpu::Scope scope(&gpu_);
    return !gpu_.is_capturing(stream);
  }

  [[noreturn]] void refuse_another_stream() const {
    fail(ANYCCL_UNSUPPORTED, "the direct back end lets ", tuning().streams,
         " streams capture a communicator's calls, and this is one more; raise that with "
         "ANYCCL_DIRECT_TUNING=streams=N");
  }

  size_t claim_channel(void* stream) {
    const auto index =
        static_cast<size_t>(std::ranges::find(capturing_streams_, identity_of(stream)) - capturing_streams_.begin());
    // The calls of a group are all checked before the first runs.
    if (index == tuning().streams) refuse_another_stream();
    if (index == capturing_streams_.size()) capturing_streams_.push_back(identity_of(stream));
    return 1 + index;
  }

  std::shared_ptr<const Region> heap_holding(const void* buffer, size_t bytes) const {
    for (const std::weak_ptr<const Region>& known : heaps_) {
      if (std::shared_ptr<const Region> heap = known.lock(); heap && heap->holds(buffer, bytes)) return heap;
    }
    return nullptr;
  }

  Placement place(const Call& call) const {
    if (heaps_.empty() || !could_be_symmetric(tuning(), call, team().size())) return {};
    const size_t bytes = larger_buffer(call, team().size());
    Placement placement;
    uint64_t hash = 0;
    const auto locate = [&](const void* buffer, std::shared_ptr<const Region>& heap) {
      heap = heap_holding(buffer, bytes);
      if (heap) hash = base::mix(hash + heap->id, heap->offset_of(buffer));
      return heap != nullptr;
    };
    if (call.kind != ANYCCL_ALL_GATHER && !locate(call.in, placement.in)) return {};
    if (call.kind != ANYCCL_REDUCE_SCATTER && !locate(call.out, placement.out)) return {};
    placement.hash = hash | 1;
    return placement;
  }

  void launch(Call call, size_t channel, const Placement& placement) {
    if (call.kind == ANYCCL_REDUCE && call.root != team().card().rank) call.out = nullptr;
    const Plan plan = plan_for(tuning(), call, team().size(), placement.hash != 0);
    Arguments arguments = workspace_->arguments(channel);
    arguments.in = static_cast<const char*>(call.in);
    arguments.out = static_cast<char*>(call.out);
    arguments.slice_bytes = plan.slice_bytes;
    arguments.stride = plan.stride;
    arguments.extent = plan.extent;
    arguments.packs = plan.packs;
    arguments.chunk = static_cast<uint32_t>(plan.chunk);
    arguments.dtype = call.dtype;
    arguments.op = call.op;
    arguments.reduces = plan.reduces ? 1 : 0;
    arguments.gathers = plan.gathers ? 1 : 0;
    for (size_t rank = 0; rank < team().size(); ++rank) {
      if (placement.in) arguments.inputs[rank] = placement.in->peers[rank] + placement.in->offset_of(call.in);
      if (placement.out) arguments.outputs[rank] = placement.out->peers[rank] + placement.out->offset_of(call.out);
    }
    const bool fast = is_fast(plan, call);
    void* kernel =
        is_one_shot(plan, call) ? workspace_->one_shot_kernel(call.dtype) : workspace_->kernel(plan.algorithm, fast);
    // Threads that would find no work only make the launch slower.
    Grid grid{static_cast<unsigned>(plan.blocks),
              static_cast<unsigned>(std::min<size_t>(base::round_up(plan.chunk, 64), device::direct::kThreads))};
    if (call.norm != nullptr && is_fusable(tuning(), plan, call)) {
      arguments.norm = norm_arguments(*call.norm);
      kernel = workspace_->fused_kernel();
      // Packets do not depend on the grid.
      grid = {static_cast<unsigned>(std::clamp(call.norm->rows, plan.blocks, tuning().blocks)),
              device::direct::kThreads};
    }
    grid.starts_early = fast && workspace_->may_overlap(grid.blocks);
    arguments.overlaps = grid.starts_early ? 1 : 0;
    launch_kernel(gpu_, kernel, grid, &arguments, call.stream);
  }

  Gpu& gpu_;
  std::string overrides_;
  std::shared_ptr<Workspace> workspace_;
  std::vector<std::weak_ptr<const Region>> heaps_;
  std::vector<const void*> capturing_streams_;
  const void* last_stream_ = nullptr;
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

Gpu& choose_gpu(const DeviceName& name, int local_rank) {
  const GpuDriver& driver = driver_for(name);
  Gpu& gpu = driver.gpu(name.ordinal.value_or(local_rank % driver.gpu_count()));
  check_has_kernels(gpu);
  return gpu;
}

void check_collective(anyccl_collective kind) {
  if (supports(kind)) return;
  fail(ANYCCL_UNSUPPORTED, traits(kind).name,
       ": the direct back end has all_reduce, reduce, reduce_scatter, all_gather and barrier; use hybrid for the rest");
}

std::optional<std::string> obstacle_for(const Team& team) {
  if (!team.is_whole()) return "the direct back end needs all ranks on one host";
  if (team.size() > device::direct::kMostRanks)
    return base::concat("the direct back end takes at most ", device::direct::kMostRanks, " ranks, not ", team.size());
  return std::nullopt;
}

std::string tuning_overrides() {
  std::string overrides = base::environment("ANYCCL_DIRECT_TUNING").value_or("");
  tuning_for(1, 1, overrides);
  return overrides;
}

std::unique_ptr<QueuedBackend> make_backend(const std::shared_ptr<Team>& team, Gpu& gpu, const std::string& overrides,
                                            std::shared_ptr<Watchdog> watchdog) {
  if (const std::optional<std::string> obstacle = obstacle_for(*team)) fail(ANYCCL_UNSUPPORTED, *obstacle);
  auto workspace = std::make_shared<Workspace>(team, gpu, overrides);
  if (!watchdog) watchdog = Watchdog::start(&gpu, team, nullptr);
  return std::make_unique<DirectBackend>(team, gpu, overrides, std::move(workspace), std::move(watchdog));
}

}  // namespace anyccl::runtime::direct
