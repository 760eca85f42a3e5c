#include "runtime/symmetric/heap.hpp"

#include <algorithm>

#include "base/align.hpp"
#include "base/environment.hpp"
#include "base/hash.hpp"
#include "runtime/core/settings.hpp"
#include "runtime/gpu/exit.hpp"
#include "runtime/gpu/launch.hpp"

namespace anyccl::runtime {
namespace {

constexpr std::array<const char*, 4> kProviderNames = {"host", "ipc", "nccl", "nvshmem"};
constexpr size_t kAlignment = 256;
constexpr size_t kLargestHeap = size_t{1} << 46;
constexpr size_t kLogEntries = 1 << 20;  // The log's pages cost nothing until they are used.
constexpr size_t kContextBytes = base::round_up(sizeof(device::Context), kAlignment);

int32_t read_count(const char* name, int given, int usual, int most) {
  if (given < 0 || given > most)
    fail(ANYCCL_INVALID_ARGUMENT, "the `", name, "` option is ", given, "; expected 1 to ", most, ", or 0 for ", usual);
  return given != 0 ? given : usual;
}

}  // namespace

Heap::HeapConfig Heap::read_config(const Backend& backend, size_t bytes, const anyccl_heap_options* options) {
  anyccl_heap_options given = ANYCCL_HEAP_OPTIONS_INIT;
  if (options != nullptr) copy_known_fields("options", options, &given, sizeof given, "ANYCCL_HEAP_OPTIONS_INIT");
  const bool on_gpu = backend.device().as_gpu() != nullptr;
  const bool one_host = backend.node().has_all_ranks();
  std::string name = base::lower_case(base::trim(given.provider != nullptr ? given.provider : ""));
  if (name.empty() || name == "auto") name = !on_gpu ? "host" : one_host ? "ipc" : "nvshmem";
  const auto* const known = std::ranges::find(kProviderNames, name);
  if (known == kProviderNames.end())
    fail(ANYCCL_INVALID_ARGUMENT, "unknown provider '", given.provider, "'; expected host, ipc, nccl or nvshmem");
  const auto provider = static_cast<Provider>(known - kProviderNames.begin());

  if (on_gpu == (provider == Provider::host)) {
    fail(ANYCCL_INVALID_ARGUMENT, "the ", name, " provider is for ", on_gpu ? "CPUs" : "GPUs",
         ", but the communicator is on ", backend.device().name());
  }
  if (!one_host && (provider == Provider::host || provider == Provider::ipc))
    fail(ANYCCL_UNSUPPORTED, "the ", name, " provider needs all ranks on one host; split the communicator by hosts");
  if (backend.node().info().size > device::kMaxRanks)
    fail(ANYCCL_UNSUPPORTED, "a heap takes at most ", device::kMaxRanks, " ranks");
  if (bytes > kLargestHeap) fail(ANYCCL_OUT_OF_MEMORY, "cannot allocate ", bytes, " bytes");
  if (given.force_network != 0 && provider != Provider::nvshmem)
    fail(ANYCCL_INVALID_ARGUMENT, "`force_network` needs the nvshmem provider, not ", name);
  const bool forced = given.force_network != 0 ||
                      (provider == Provider::nvshmem && base::environment("ANYCCL_FORCE_NETWORK").value_or("0") != "0");
  return {provider,
          base::round_up(bytes, kAlignment),
          read_count("signals", given.signals, 1024, 1 << 24),
          read_count("barriers", given.barriers, 1024, 1 << 20),
          read_count("streams", given.streams, 8, 1024),
          forced ? 1 : 0,
          given.symmetric_calls != 0 ? 1 : 0};
}

Heap::Heap(Backend& backend, const std::shared_ptr<Monitor>& monitor, const Signature& whole, size_t bytes,
           const anyccl_heap_options* options)
    : device_(backend.device()),
      node_(backend.shared_node()),
      rank_(backend.node().info().rank),
      size_(backend.node().info().size) {
  NodeGroup& node = backend.node();
  Agreement agreement(backend, "heap_create", whole);
  agree_on_config(agreement, backend, bytes, options);
  if (Gpu* gpu = device_.as_gpu()) {
    free_deferred_regions();
    sharing_ = count_gpu_sharing(agreement, *gpu);
  }
  allocation_log_.emplace(node, agreement.activity(), kLogEntries * sizeof(uint64_t));
  region_ = share(agreement, backend);
  region_->has_symmetric_calls = config_.symmetric_calls != 0;
  try {
    find_lsa_team();
    // This step is also a barrier, since no rank may signal before all have cleared their flags.
    region_->id = agreement.gather([&] {
      kernel_watch_ = KernelWatch::start(monitor, backend.shared_node(), device_.as_gpu(),
                                         KernelWatch::HeapLimits{config_.signals, config_.barriers});
      write_contexts(node.wait_policy());
      return base::random_token();
    })[0];
  } catch (...) {
    release();
    throw;
  }
  if (auto* const observer = dynamic_cast<HeapObserver*>(&backend)) observer->on_heap_created(region_);
}

Heap::~Heap() { release(); }

void Heap::release() {
  Gpu* const gpu = device_.as_gpu();
  // Kernels that are still queued end by the monitor's deadline at the latest, so this wait is bounded.
  if (gpu != nullptr && kernel_watch_ && kernel_watch_->is_healthy() && !process_is_exiting()) gpu->drain();
  const bool healthy = kernel_watch_ && kernel_watch_->stop();
  release_region(std::move(region_), gpu == nullptr || (healthy && !process_is_exiting()));
}

void Heap::agree_on_config(Agreement& agreement, const Backend& backend, size_t bytes,
                           const anyccl_heap_options* options) {
  const std::vector<HeapConfig> configs = agreement.gather([&] { return read_config(backend, bytes, options); });
  config_ = configs[0];
  const auto other = std::ranges::find_if(configs, [&](const HeapConfig& config) { return config != config_; });
  if (other == configs.end()) return;
  const auto describe = [](const HeapConfig& config) {
    return base::concat(config.bytes, " bytes (provider=", kProviderNames[static_cast<size_t>(config.provider)],
                        ", signals=", config.signals, ", barriers=", config.barriers, ", streams=", config.streams,
                        ", force_network=", config.force_network, ", symmetric_calls=", config.symmetric_calls, ")");
  };
  const auto rank = static_cast<int>(other - configs.begin());
  throw Failure(ANYCCL_MISMATCH,
                base::concat("heap_create: ranks disagree: rank 0 asked for ", describe(config_), " but rank ", rank,
                             " for ", describe(*other)),
                {0, rank});
}

std::shared_ptr<Region> Heap::share(Agreement& agreement, Backend& backend) const {
  const size_t total = data_offset() + config_.bytes;
  switch (config_.provider) {
    case Provider::host:
      return share_on_host(agreement, total);
    case Provider::ipc:
      return share_by_ipc(agreement, *device_.as_gpu(), total);
    case Provider::nccl:
      if (auto* const provider = dynamic_cast<WindowProvider*>(&backend))
        return provider->open_window(agreement, total);
      break;
    case Provider::nvshmem:
      return share_by_nvshmem(agreement, *device_.as_gpu(), total);
  }
  fail(ANYCCL_UNSUPPORTED,
       "heap_create: the nccl provider needs a communicator that uses NCCL, but this one is on the ", backend.name(),
       " back end");
}

void Heap::find_lsa_team() {
  std::vector<char*>& peers = region_->peers;
  if (config_.force_network != 0) {
    std::ranges::fill(peers, nullptr);
    region_->multicast = nullptr;
  }
  const auto own = peers.begin() + rank_;
  *own = region_->base;
  const auto first = std::find(std::make_reverse_iterator(own), peers.rend(), nullptr).base();
  lsa_first_ = static_cast<int>(first - peers.begin());
  lsa_size_ = static_cast<int>(std::find(own, peers.end(), nullptr) - first);
}

size_t Heap::flag_bytes() const {
  const size_t words = static_cast<size_t>(config_.signals) + 2 * static_cast<size_t>(config_.barriers * size_);
  return base::round_up(words * sizeof(uint64_t), kAlignment);
}

size_t Heap::contexts_offset() const { return static_cast<size_t>(config_.streams) * flag_bytes(); }

size_t Heap::data_offset() const {
  return base::round_up(contexts_offset() + static_cast<size_t>(config_.streams) * kContextBytes, 4096);
}

void Heap::write_contexts(const WaitPolicy& wait_policy) {
  device::Context context = {};
  context.rank = rank_;
  context.size = size_;
  context.lsa_first = lsa_first_;
  context.lsa_size = lsa_size_;
  context.signal_count = static_cast<uint32_t>(config_.signals);
  context.barrier_count = static_cast<uint32_t>(config_.barriers);
  context.has_network = region_->has_network ? 1 : 0;
  context.base = region_->base;
  context.bytes = data_offset() + config_.bytes;
  context.multicast = region_->multicast;
  context.watch = kernel_watch_->watch();
  std::ranges::copy(region_->peers, context.peers);

  std::vector<std::byte> image(static_cast<size_t>(config_.streams) * kContextBytes);
  for (size_t stream = 0; stream < static_cast<size_t>(config_.streams); ++stream) {
    context.signals = reinterpret_cast<uint64_t*>(region_->base + stream * flag_bytes());
    context.arrivals = context.signals + config_.signals;
    context.sent = context.arrivals + config_.barriers * size_;
    std::ranges::copy(std::as_bytes(std::span(&context, 1)), &image[stream * kContextBytes]);
  }
  initialise_region(*region_, device_, wait_policy, contexts_offset(), image);
}

void* Heap::allocate(size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (bytes > config_.bytes - used_) {
    fail(ANYCCL_OUT_OF_MEMORY, "heap_alloc: cannot allocate ", bytes, " bytes: ", config_.bytes - used_,
         " of the heap's ", config_.bytes, " are left");
  }
  if (allocations_ < kLogEntries) compare_allocation(bytes);
  ++allocations_;
  return region_->base + data_offset() + std::exchange(used_, used_ + base::round_up(bytes, kAlignment));
}

void Heap::compare_allocation(size_t bytes) {
  constexpr uint64_t kSizes = 2 * kLargestHeap;
  uint64_t first = 0;
  auto& entry = reinterpret_cast<std::atomic<uint64_t>*>(allocation_log_->data())[allocations_];
  if (entry.compare_exchange_strong(first, static_cast<uint64_t>(rank_ + 1) * kSizes + bytes) ||
      first % kSizes == bytes)
    return;
  const int other = static_cast<int>(first / kSizes) - 1;
  const Failure mismatch(ANYCCL_MISMATCH,
                         base::concat("heap_alloc: ranks disagree: allocation ", allocations_ + 1, " has ", bytes,
                                      " bytes on rank ", rank_, " but ", first % kSizes, " on rank ", other,
                                      "; all must ask for the same sizes in the same order"),
                         {std::min(rank_, other), std::max(rank_, other)});
  // The other rank has its memory already, and would go on to use offsets that this one does not have.
  if (const std::shared_ptr<NodeGroup> node = node_.lock()) node->raise(mismatch);
  throw Failure(mismatch);
}

void* Heap::context_for(void* stream) {
  const std::lock_guard lock(mutex_);
  const auto index = static_cast<size_t>(std::ranges::find(streams_, identity_of(stream)) - streams_.begin());
  if (index == static_cast<size_t>(config_.streams)) {
    fail(ANYCCL_INVALID_ARGUMENT, "heap_context: the heap has flags for ", config_.streams,
         " streams, and this is one more; raise its `streams` option");
  }
  if (index == streams_.size()) streams_.push_back(identity_of(stream));
  return region_->base + contexts_offset() + index * kContextBytes;
}

void* Heap::peer_pointer(const void* local, int peer) const {
  if (peer < 0 || peer >= size_)
    fail(ANYCCL_INVALID_ARGUMENT, "heap_peer_pointer: ", peer, " is not a rank of the heap (0 to ", size_ - 1, ")");
  if (!region_->holds(local, 0)) fail(ANYCCL_INVALID_ARGUMENT, "heap_peer_pointer: ", local, " is not in this heap");
  char* const theirs = region_->peers[static_cast<size_t>(peer)];
  return theirs != nullptr ? theirs + region_->offset_of(local) : nullptr;
}

anyccl_heap_facts Heap::facts() const {
  const std::lock_guard lock(mutex_);
  return {.struct_size = sizeof(anyccl_heap_facts),
          .provider = kProviderNames[static_cast<size_t>(config_.provider)],
          .library = region_->library.c_str(),
          .bytes = config_.bytes,
          .used = used_,
          .signals = config_.signals,
          .barriers = config_.barriers,
          .lsa_first = lsa_first_,
          .lsa_size = lsa_size_,
          .has_multicast = region_->multicast != nullptr ? 1 : 0,
          .needs_network = region_->has_network && std::ranges::count(region_->peers, nullptr) != 0 ? 1 : 0};
}

void Heap::check_grid(void* kernel, size_t blocks, int threads, size_t shared_bytes) const {
  Gpu* const gpu = device_.as_gpu();
  if (gpu == nullptr) fail(ANYCCL_UNSUPPORTED, "heap_check_grid: the heap is not on a GPU");
  if (threads < 1) fail(ANYCCL_INVALID_ARGUMENT, "heap_check_grid: `threads` is ", threads);
  const size_t room = resident_blocks(*gpu, kernel, threads, shared_bytes) / sharing_.in_process;
  if (blocks <= room) return;
  fail(ANYCCL_INVALID_ARGUMENT, "a grid of ", blocks, " blocks cannot all be resident: ", gpu->name(), " holds ", room,
       " of this kernel",
       sharing_.in_process > 1 ? base::concat(" for each of its ", sharing_.in_process, " ranks") : "",
       ", so blocks that wait for each other would hang; launch fewer, and loop within them");
}

}  // namespace anyccl::runtime
