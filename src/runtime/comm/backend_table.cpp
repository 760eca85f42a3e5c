#include "runtime/comm/backend_table.hpp"

#include <algorithm>

#include "runtime/backends/direct/direct_backend.hpp"
#include "runtime/backends/hybrid/hybrid_backend.hpp"
#include "runtime/backends/mpi/library.hpp"
#include "runtime/backends/multi_host/multi_host_backend.hpp"
#include "runtime/backends/ordered/ordered_backend.hpp"
#include "runtime/backends/shm/shm_backend.hpp"
#include "runtime/backends/shm/tuning.hpp"
#include "runtime/backends/vendor/vendor_backend.hpp"
#include "runtime/gpu/own_kernels.hpp"
#include "runtime/reduce/reduce.hpp"

namespace anyccl::runtime {
namespace {

Resources probe_shm(const Settings& /*settings*/, int /*local_rank*/) { return {.title = "cpu"}; }

std::string read_shm_tuning() {
  chosen_kernels();  // This throws if ANYCCL_CPU_KERNELS is wrong.
  return shm::tuning_overrides();
}

std::unique_ptr<Backend> create_shm(CreateArguments& arguments) {
  return shm::make_backend(arguments.node, arguments.resources.tuning_overrides, arguments.settings.thread_policy);
}

Resources probe_mpi(const Settings& settings, int local_rank) {
  mpi::load_module();
  return probe_shm(settings, local_rank);
}

std::unique_ptr<Backend> create_mpi(CreateArguments& arguments) {
  std::vector<uint64_t> hosts;
  hosts.reserve(arguments.all_ranks.size());
  for (const PeerInfo& info : arguments.all_ranks) hosts.push_back(info.host);
  return multi_host::make_backend(checked_cast<HostBackend>(std::move(arguments.base)), arguments.transport, hosts);
}

Resources probe_vendor(const Settings& settings, int local_rank) {
  const vendor::Target target = vendor::choose_target(settings, local_rank);
  return {target.library->title(), target.library, target.gpu};
}

void check_vendor(const Resources& resources, anyccl_collective kind, anyccl_dtype dtype, anyccl_op op) {
  if (traits(kind).reduces) vendor::check_reduction({resources.library, resources.gpu}, kind, dtype, op);
}

std::unique_ptr<Backend> create_vendor(CreateArguments& arguments) {
  const vendor::Target target = vendor_target(arguments.settings, arguments.resources);
  if (void* const adopted = arguments.settings.nccl_comm) return vendor::adopt_backend(target, arguments.node, adopted);
  const PeerInfo& first = arguments.all_ranks.empty() ? arguments.node->member(0).info : arguments.all_ranks[0];
  return vendor::connect_backend(target, arguments.node, {first.handle});
}

Resources probe_direct(const Settings& settings, int local_rank) {
  Gpu& gpu = direct::choose_gpu(settings.device, local_rank);
  return {.title = "direct", .gpu = &gpu};
}

std::unique_ptr<Backend> create_direct(CreateArguments& arguments) {
  return direct::make_backend(arguments.node, *arguments.resources.gpu, arguments.resources.tuning_overrides, nullptr);
}

Resources probe_hybrid(const Settings& settings, int local_rank) {
  Resources resources = probe_vendor(settings, local_rank);
  check_has_kernels(*resources.gpu);
  return resources;
}

std::unique_ptr<Backend> create_hybrid(CreateArguments& arguments) {
  return hybrid::make_backend(arguments.base, arguments.routing, arguments.resources.tuning_overrides);
}

std::unique_ptr<Backend> create_ordered(CreateArguments& arguments) { return ordered::make_backend(arguments.base); }

constexpr std::array<BackendEntry, 5> kBackends = {{
    {.name = "shm",
     .capabilities = {.has_mailboxes = true},
     .probe = probe_shm,
     .read_tuning = read_shm_tuning,
     .payload_bytes = shm::payload_bytes,
     .create = create_shm},
    {.name = "mpi", .builds_on = "shm", .probe = probe_mpi, .create = create_mpi},
    {.name = "vendor",
     .capabilities =
         {.on_gpu = true, .uses_library = true, .on_library_host_memory = true, .check_collective = check_vendor},
     .probe = probe_vendor,
     .read_tuning = direct::tuning_overrides,  // The communicator may yet become a hybrid one.
     .create = create_vendor},
    {.name = "direct",
     .capabilities = {.on_gpu = true},
     .probe = probe_direct,
     .read_tuning = direct::tuning_overrides,
     .create = create_direct},
    {.name = "hybrid",
     .builds_on = "vendor",
     .capabilities = {.on_gpu = true, .uses_library = true, .check_collective = check_vendor},
     .probe = probe_hybrid,
     .create = create_hybrid},
}};

}  // namespace

const BackendEntry* find_backend(std::string_view name) {
  const auto* const found = std::ranges::find(kBackends, name, &BackendEntry::name);
  return found != kBackends.end() ? found : nullptr;
}

const BackendEntry& ordered_backend() {
  static constexpr BackendEntry kEntry = {
      .name = "ordered", .builds_on = "vendor", .probe = probe_hybrid, .create = create_ordered};
  return kEntry;
}

std::string backend_names() {
  std::vector<std::string> names;
  names.reserve(kBackends.size());
  for (const BackendEntry& entry : kBackends) names.emplace_back(entry.name);
  return base::join(names, ", ");
}

}  // namespace anyccl::runtime
