// The `nvshmem` provider. NVSHMEM has one world for each process, which the first heap starts unless the program has.
#include <algorithm>
#include <bitset>

#include "base/environment.hpp"
#include "base/threads.hpp"
#include "runtime/gpu/library_paths.hpp"
#include "runtime/progress/operation.hpp"
#include "runtime/symmetric/nvshmem_abi.hpp"
#include "runtime/symmetric/region.hpp"

namespace anyccl::runtime {
namespace {

constexpr const char* kSoname = "libnvshmem_host.so.3";
constexpr size_t kMostHeaps = 256;

struct Nvshmem {
  nvshmem::Calls calls;
  std::string path;
};

base::SharedLibrary open_library() {
  if (const std::optional<std::string> named = base::environment("ANYCCL_NVSHMEM_LIBRARY")) {
    std::string error;
    if (const auto file = base::SharedLibrary::open(*named, error)) return *file;
    fail(ANYCCL_UNAVAILABLE, "cannot use ", *named, " (from ANYCCL_NVSHMEM_LIBRARY): ", error);
  }
  const auto file =
      open_first({{kSoname, {base::concat("nvidia/nvshmem/lib/", kSoname)}, "NVSHMEM_HOME", "/usr/local/nvshmem/lib"}});
  if (!file) fail(ANYCCL_UNAVAILABLE, "found no ", kSoname, "; install NVSHMEM 3 or set ANYCCL_NVSHMEM_LIBRARY");
  return *file;
}

const Nvshmem& library() {
  static const Nvshmem* const loaded = [] {
    const base::SharedLibrary file = open_library();
    Nvshmem found{{}, file.path()};
    std::vector<std::string> missing;
#define ANYCCL_REQUIRE(field, name, result, parameters) \
  if (!file.find(#name, found.calls.field)) missing.emplace_back(#name);
    ANYCCL_NVSHMEM_CALLS(ANYCCL_REQUIRE)
    if (!missing.empty()) fail(ANYCCL_UNAVAILABLE, found.path, " lacks ", base::join(missing, ", "));
    return new Nvshmem(found);
  }();
  return *loaded;
}

void check(int result, const char* function) {
  if (result != 0) fail(ANYCCL_SYSTEM_ERROR, function, " failed with code ", result, "; NVSHMEM_DEBUG=INFO tells more");
}

// NVSHMEM's collective calls have no deadline, so they run on a thread that is left behind if there is a fault.
class BlockingCall final : public Operation {
 public:
  template <class Function>
  BlockingCall(NodeGroup& node, Gpu& gpu, Function call) : Operation(node) {
    base::start_background_thread("anyccl-nvshmem", [state = state_, &gpu, call = std::move(call)] {
      try {
        const Gpu::Scope scope(&gpu);
        state->result = call();
      } catch (...) {
        state->failure = current_failure();
      }
      state->over.store(true);
    });
  }

  void* result() {
    run_to_completion(*this);
    if (state_->failure) throw Failure(*state_->failure);
    return state_->result;
  }

  Progress advance() override { return state_->over.load() ? Progress::done : Progress::none; }
  MemberSet missing() const override { return node().peers(); }
  std::string_view activity() const override { return "a collective call of NVSHMEM"; }

 private:
  struct State {
    void* result = nullptr;
    std::optional<Failure> failure;
    std::atomic<bool> over = false;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

// The process keeps a list of these in the order of allocation, under the process mutex. Freeing is collective in
// NVSHMEM but destroying a heap is not, so a released allocation is freed only when the next heap is created.
struct NvshmemAllocation {
  void* data;
  bool released = false;
};
std::vector<NvshmemAllocation>& allocations() {
  static auto* const all = new std::vector<NvshmemAllocation>;
  return *all;
}

class NvshmemRegion final : public Region {
 public:
  NvshmemRegion(Gpu& gpu, void* data, size_t size, int ranks) : gpu_(gpu) {
    const nvshmem::Calls& calls = runtime::library().calls;
    const Gpu::Scope scope(&gpu);
    base = static_cast<char*>(data);
    bytes = size;
    for (int rank = 0; rank < ranks; ++rank) peers.push_back(static_cast<char*>(calls.peer_pointer(data, rank)));
    if (std::ranges::count(peers, nullptr) == 0)
      multicast = static_cast<char*>(calls.multicast_pointer(nvshmem::kTeamWorld, data));
    has_network = true;
    library = runtime::library().path;
    const std::lock_guard lock(base::process_mutex());
    allocations().push_back({data});
  }
  NvshmemRegion(const NvshmemRegion&) = delete;
  NvshmemRegion& operator=(const NvshmemRegion&) = delete;
  ~NvshmemRegion() override {
    const std::lock_guard lock(base::process_mutex());
    std::ranges::find(allocations(), static_cast<void*>(base), &NvshmemAllocation::data)->released = true;
  }

  void prepare_module(void* module) override {
    const Gpu::Scope scope(&gpu_);
    check(runtime::library().calls.module_init(module), "nvshmemx_cumodule_init");
  }

 private:
  Gpu& gpu_;
};

void start_world(Agreement& agreement, Gpu& gpu) {
  struct Start {
    int started;
    nvshmem::UniqueId id;
  };
  const auto rank = static_cast<int>(agreement.me());
  const auto size = static_cast<int>(agreement.size());
  const std::vector<Start> starts = agreement.gather([&] {
    if (gpu.vendor() != Vendor::nvidia) fail(ANYCCL_UNSUPPORTED, "the nvshmem provider needs NVIDIA GPUs");
    agreement.node().peers().for_each([&](size_t member) {
      if (agreement.node().shares_process(member))
        fail(ANYCCL_UNSUPPORTED, "the nvshmem provider takes one rank in each process");
    });
    const nvshmem::Calls& calls = library().calls;
    Start start{calls.init_status() != nvshmem::kNotInitialised ? 1 : 0, {}};
    if (start.started != 0 && (calls.rank() != rank || calls.size() != size)) {
      fail(ANYCCL_UNSUPPORTED, "NVSHMEM has one world, in which this process is ", calls.rank(), " of ", calls.size(),
           ", but in the communicator it is ", rank, " of ", size);
    }
    if (start.started == 0 && rank == 0) check(calls.get_unique_id(&start.id), "nvshmemx_get_uniqueid");
    return start;
  });
  const auto started = std::ranges::count(starts, 1, &Start::started);
  if (started == size) return;
  if (started != 0) fail(ANYCCL_MISMATCH, agreement.activity(), ": only some of the ranks have started NVSHMEM");
  agreement.run_on_all([&] {
    BlockingCall(agreement.node(), gpu, [id = starts[0].id, rank, size] {
      nvshmem::InitAttributes attributes;
      check(library().calls.set_unique_id(rank, size, &id, &attributes), "nvshmemx_set_attr_uniqueid_args");
      check(library().calls.init(nvshmem::kInitWithUniqueId, &attributes), "nvshmemx_hostlib_init_attr");
      return nullptr;
    }).result();
  });
}

std::vector<void*> take_released_allocations(Agreement& agreement) {
  using Marks = std::bitset<kMostHeaps>;
  Marks released = Marks().set();
  for (const Marks& marks : agreement.gather([] {
         Marks own;
         const std::lock_guard lock(base::process_mutex());
         for (size_t i = 0; i < std::min(allocations().size(), kMostHeaps); ++i) own[i] = allocations()[i].released;
         return own;
       })) {
    released &= marks;
  }
  std::vector<void*> taken;
  const std::lock_guard lock(base::process_mutex());
  for (size_t i = kMostHeaps; i-- > 0;) {
    if (!released[i]) continue;
    taken.push_back(allocations()[i].data);
    allocations().erase(allocations().begin() + static_cast<ptrdiff_t>(i));
  }
  return taken;
}

}  // namespace

std::shared_ptr<Region> share_by_nvshmem(Agreement& agreement, Gpu& gpu, size_t bytes) {
  start_world(agreement, gpu);
  const std::vector<void*> released = take_released_allocations(agreement);
  std::shared_ptr<Region> region;
  agreement.run_on_all([&] {
    void* const data = BlockingCall(agreement.node(), gpu, [released, bytes] {
                         for (void* allocation : released) library().calls.free(allocation);
                         return library().calls.allocate(4096, bytes);
                       }).result();
    if (data == nullptr)
      fail(ANYCCL_OUT_OF_MEMORY, "NVSHMEM cannot allocate ", bytes, " bytes; see NVSHMEM_SYMMETRIC_SIZE");
    region = std::make_shared<NvshmemRegion>(gpu, data, bytes, static_cast<int>(agreement.size()));
  });
  return region;
}

}  // namespace anyccl::runtime
