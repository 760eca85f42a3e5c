#include "runtime/symmetric/heap.hpp"

#include <algorithm>

#include "base/align.hpp"
#include "base/environment.hpp"
#include "base/hash.hpp"
#include "runtime/comm/settings.hpp"
#include "runtime/gpu/exit.hpp"
#include "runtime/gpu/launch.hpp"

namespace anyccl::runtime {
namespace {

constexpr std::array<const char*, 4> kProviderNames = {"host", "ipc", "nccl", "nvshmem"};
constexpr size_t kAlignment = 256;
constexpr size_t kLargestHeap = size_t{1} << 46;
constexpr size_t kLedgerEntries = 1 << 20;  // Its pages cost nothing until they are used.
constexpr size_t kContextBytes = base::round_up(sizeof(device::Context), kAlignment);

int32_t read_count(const char* name, int given, int usual, int most) {
  if (given < 0 || given > most)
    fail(ANYCCL_INVALID_ARGUMENT, "the `", name, "` option is ", given, "; expected 1 to ", most, ", or 0 for ", usual);
  return given != 0 ? given : usual;
}

}  // namespace

Heap::Shape Heap::read_shape(const Backend& backend, size_t bytes, const anyccl_heap_options* options) {
  anyccl_heap_options given = ANYCCL_HEAP_OPTIONS_INIT;
  if (options != nullptr) copy_known_options(options, &given, sizeof given, "ANYCCL_HEAP_OPTIONS_INIT");
  const bool on_gpu = backend.device().as_gpu() != nullptr;
  const bool one_host = backend.team().is_whole();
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
  if (backend.team().card().size > device::kMaxRanks)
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
          forced ? 1 : 0};
}

Heap::Heap(Backend& backend, size_t bytes, const anyccl_heap_options* options)
    : device_(backend.device()), rank_(backend.team().card().rank), size_(backend.team().card().size) {
  Team& team = backend.team();
  Agreement agreement(team, "heap_create", &backend);
  agree_on_shape(agreement, backend, bytes, options);
  if (Gpu* gpu = device_.as_gpu()) {
    free_parked_regions();
    sharers_ = count_sharers(agreement, *gpu);
  }
  ledger_.emplace(team, agreement.activity(), kLedgerEntries * sizeof(uint64_t));
  region_ = share(agreement, backend);
  try {
    find_lsa_team();
    // Nobody may signal before everybody has cleared its flags.
    region_->id = agreement.gather([&] {
      sentry_ = Sentry::start(backend.shared_team(), device_.as_gpu(), {shape_.signals, shape_.barriers});
      write_contexts(team.patience());
      return base::random_token();
    })[0];
  } catch (...) {
    release();
    throw;
  }
  backend.offer_symmetric(region_);
}

Heap::~Heap() { release(); }

void Heap::release() {
  Gpu* const gpu = device_.as_gpu();
  // Kernels that are still queued end under the sentry's deadline.
  if (gpu != nullptr && sentry_ && sentry_->is_sound() && !process_is_exiting()) gpu->drain();
  const bool sound = sentry_ && sentry_->stop();
  release_region(std::move(region_), gpu == nullptr || (sound && !process_is_exiting()));
}

void Heap::agree_on_shape(Agreement& agreement, const Backend& backend, size_t bytes,
                          const anyccl_heap_options* options) {
  const std::vector<Shape> shapes = agreement.gather([&] { return read_shape(backend, bytes, options); });
  shape_ = shapes[0];
  const auto other = std::ranges::find_if(shapes, [&](const Shape& shape) { return shape != shape_; });
  if (other == shapes.end()) return;
  const auto describe = [](const Shape& shape) {
    return base::concat(shape.bytes, " bytes (provider=", kProviderNames[static_cast<size_t>(shape.provider)],
                        ", signals=", shape.signals, ", barriers=", shape.barriers, ", streams=", shape.streams,
                        ", force_network=", shape.force_network, ")");
  };
  const auto rank = static_cast<int>(other - shapes.begin());
  throw Failure(ANYCCL_MISMATCH,
                base::concat("heap_create: ranks disagree: rank 0 asked for ", describe(shape_), " but rank ", rank,
                             " for ", describe(*other)),
                {0, rank});
}

std::shared_ptr<Region> Heap::share(Agreement& agreement, Backend& backend) const {
  const size_t total = data_offset() + shape_.bytes;
  switch (shape_.provider) {
    case Provider::host:
      return share_on_host(agreement, total);
    case Provider::ipc:
      return share_by_ipc(agreement, *device_.as_gpu(), total);
    case Provider::nccl:
      return backend.open_window(agreement, total);
    default:
      return share_by_nvshmem(agreement, *device_.as_gpu(), total);
  }
}

void Heap::find_lsa_team() {
  std::vector<char*>& peers = region_->peers;
  if (shape_.force_network != 0) {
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
  const size_t words = static_cast<size_t>(shape_.signals) + 2 * static_cast<size_t>(shape_.barriers * size_);
  return base::round_up(words * sizeof(uint64_t), kAlignment);
}

size_t Heap::contexts_offset() const { return static_cast<size_t>(shape_.streams) * flag_bytes(); }

size_t Heap::data_offset() const {
  return base::round_up(contexts_offset() + static_cast<size_t>(shape_.streams) * kContextBytes, 4096);
}

void Heap::write_contexts(const Patience& patience) {
  device::Context context = {};
  context.rank = rank_;
  context.size = size_;
  context.lsa_first = lsa_first_;
  context.lsa_size = lsa_size_;
  context.signal_count = static_cast<uint32_t>(shape_.signals);
  context.barrier_count = static_cast<uint32_t>(shape_.barriers);
  context.has_network = region_->has_network ? 1 : 0;
  context.base = region_->base;
  context.bytes = data_offset() + shape_.bytes;
  context.multicast = region_->multicast;
  context.watch = sentry_->watch();
  std::ranges::copy(region_->peers, context.peers);

  std::vector<std::byte> image(static_cast<size_t>(shape_.streams) * kContextBytes);
  for (size_t stream = 0; stream < static_cast<size_t>(shape_.streams); ++stream) {
    context.signals = reinterpret_cast<uint64_t*>(region_->base + stream * flag_bytes());
    context.arrivals = context.signals + shape_.signals;
    context.sent = context.arrivals + shape_.barriers * size_;
    std::ranges::copy(std::as_bytes(std::span(&context, 1)), &image[stream * kContextBytes]);
  }
  initialise_region(*region_, device_, patience, contexts_offset(), image);
}

void* Heap::allocate(size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (bytes > shape_.bytes - used_) {
    fail(ANYCCL_OUT_OF_MEMORY, "heap_alloc: cannot allocate ", bytes, " bytes: ", shape_.bytes - used_,
         " of the heap's ", shape_.bytes, " are left");
  }
  if (allocations_ < kLedgerEntries) {
    uint64_t others = 0;
    auto& entry = reinterpret_cast<std::atomic<uint64_t>*>(ledger_->data())[allocations_];
    if (!entry.compare_exchange_strong(others, bytes + 1) && others != bytes + 1) {
      fail(ANYCCL_MISMATCH, "heap_alloc: ranks disagree: allocation ", allocations_ + 1, " has ", bytes,
           " bytes on rank ", rank_, " but ", others - 1,
           " on another; all must ask for the same sizes in the same order");
    }
  }
  ++allocations_;
  return region_->base + data_offset() + std::exchange(used_, used_ + base::round_up(bytes, kAlignment));
}

void* Heap::context_for(void* stream) {
  const std::lock_guard lock(mutex_);
  const auto index = static_cast<size_t>(std::ranges::find(streams_, identity_of(stream)) - streams_.begin());
  if (index == static_cast<size_t>(shape_.streams)) {
    fail(ANYCCL_INVALID_ARGUMENT, "heap_context: the heap has flags for ", shape_.streams,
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
          .provider = kProviderNames[static_cast<size_t>(shape_.provider)],
          .library = region_->library.c_str(),
          .bytes = shape_.bytes,
          .used = used_,
          .signals = shape_.signals,
          .barriers = shape_.barriers,
          .lsa_first = lsa_first_,
          .lsa_size = lsa_size_,
          .has_multicast = region_->multicast != nullptr ? 1 : 0,
          .needs_network = region_->has_network && std::ranges::count(region_->peers, nullptr) != 0 ? 1 : 0};
}

void Heap::check_grid(void* kernel, size_t blocks, int threads, size_t shared_bytes) const {
  Gpu* const gpu = device_.as_gpu();
  if (gpu == nullptr) fail(ANYCCL_UNSUPPORTED, "heap_check_grid: the heap is not on a GPU");
  if (threads < 1) fail(ANYCCL_INVALID_ARGUMENT, "heap_check_grid: `threads` is ", threads);
  const size_t room = resident_blocks(*gpu, kernel, threads, shared_bytes) / sharers_.in_process;
  if (blocks <= room) return;
  fail(ANYCCL_INVALID_ARGUMENT, "a grid of ", blocks, " blocks cannot all be resident: ", gpu->name(), " holds ", room,
       " of this kernel",
       sharers_.in_process > 1 ? base::concat(" for each of its ", sharers_.in_process, " ranks") : "",
       ", so blocks that wait for each other would hang; launch fewer, and loop within them");
}

}  // namespace anyccl::runtime
