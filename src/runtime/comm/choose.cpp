#include "runtime/comm/choose.hpp"

#include <algorithm>
#include <set>

#include "runtime/backend/agreement.hpp"
#include "runtime/backends/direct/direct_backend.hpp"
#include "runtime/backends/direct/link_check.hpp"
#include "runtime/backends/hybrid/tune.hpp"
#include "runtime/backends/vendor/vendor_backend.hpp"
#include "runtime/core/log.hpp"
#include "runtime/gpu/links.hpp"

namespace anyccl::runtime {
namespace {

// Returns null for "auto".
const BackendEntry* requested_backend(const Settings& settings) {
  const std::string name = base::lower_case(base::trim(settings.backend));
  if (name == "auto") return nullptr;
  const BackendEntry* const entry = find_backend(name);
  const char* const source = settings.backend_source;
  if (entry == nullptr) {
    std::string names = backend_names();
    fail(ANYCCL_INVALID_ARGUMENT, source, " is '", settings.backend, "'; expected auto, ",
         names.replace(names.rfind(','), 1, " or"));
  }
  const Capabilities& can = entry->capabilities;
  if (can.on_gpu && !settings.device.is_gpu && !(can.on_library_host_memory && settings.host_memory)) {
    fail(ANYCCL_INVALID_ARGUMENT, source, " asks for ", name, ", but the device is cpu; ask for a GPU",
         can.on_library_host_memory ? ", or for `host_memory`" : "");
  }
  if (!can.on_gpu && (settings.device.is_gpu || settings.host_memory)) {
    fail(ANYCCL_INVALID_ARGUMENT, source, " asks for ", name, ", which runs on the CPU, but ",
         settings.device.is_gpu ? "the device is a GPU" : "`host_memory` is for the vendor back end");
  }
  return entry;
}

// The back end that wraps the base, if one does.
struct WrapperChoice {
  const BackendEntry* entry = nullptr;
  bool required = true;  // Otherwise the base serves alone if the wrapper cannot start.
};

WrapperChoice choose_mpi(const Config& config, const CreateArguments& arguments) {
  // A shrink has no transport, and its survivors go on with `shm` even if the parent asked for `mpi`.
  if (arguments.node->has_all_ranks() && !(config.requests("mpi") && arguments.transport)) return {};
  if (config.requests("shm"))
    fail(ANYCCL_UNAVAILABLE, "the ranks are on several hosts, but the back end is set to shm");
  if (!arguments.transport) {
    fail(ANYCCL_UNAVAILABLE,
         "CPU ranks on several hosts need MPI: start the job with mpirun, or set the `mpi_comm` option");
  }
  return {find_backend("mpi")};
}

// What the ranks have asked for, and how they are placed.
struct Demands {
  bool hybrid = false;
  bool vendor = false;
  bool deterministic = false;
  std::set<uint64_t> gpus;

  void add(const PeerInfo& info) {
    hybrid |= text_of(info.requested) == "hybrid";
    vendor |= text_of(info.requested) == "vendor";
    deterministic |= info.deterministic != 0;
    gpus.insert(info.gpu);
  }
};

Demands demands_of(const NodeGroup& node) {
  Demands demands;
  for (size_t member = 0; member < node.size(); ++member) demands.add(node.member(member).info);
  return demands;
}

// Processes that share a GPU without MPS take turns on it, for milliseconds each.
const char* sharing_of(const NodeGroup& node, const Gpu& gpu, size_t gpus) {
  if (gpus == node.size()) return "";
  return node.is_one_process() ? "threads" : gpu.uses_mps() ? "mps" : "processes";
}

// By default only set-ups on which our kernels have been run are measured. A program that names its library wants that
// one to be used, unless it only attaches.
bool should_measure(Agreement& agreement, const CreateArguments& arguments, Topology topology) {
  return agreement.gather([&] {
    if (const std::optional<bool> wanted = read_switch("ANYCCL_AUTOTUNE")) return *wanted;
    return arguments.resources.gpu->vendor() == Vendor::nvidia && agreement.size() > 1 &&
           (topology == Topology::nvlink || topology == Topology::shared) &&
           (arguments.settings.library.empty() || arguments.settings.attaches);
  })[0];
}

// Unless a rank asks for `vendor`, our kernels join it if a rank asks for `hybrid` or for fixed bits, or if a
// measurement says where they are faster. This also fills in the routing.
WrapperChoice choose_hybrid(CreateArguments& arguments) {
  NodeGroup& node = *arguments.node;
  auto& vendor = dynamic_cast<QueuedBackend&>(*arguments.base);
  const auto vendor_alone = [&](const std::string& why) {
    vendor.set_why_alone(why);
    return WrapperChoice{};
  };
  const Demands demands = demands_of(node);
  if (const std::optional<std::string> obstacle = direct::obstacle_for(node)) {
    if (demands.hybrid) fail(ANYCCL_UNSUPPORTED, *obstacle);
    return vendor_alone(*obstacle);
  }
  if (demands.hybrid && demands.vendor)
    fail(ANYCCL_MISMATCH, "ranks disagree on the back end: some ask for hybrid, and some for vendor");
  if (demands.vendor) return vendor_alone("a rank asks for the vendor back end");

  const Gpu& gpu = *vendor.gpu();
  const size_t gpus = demands.gpus.size();
  Agreement agreement(node, "creating the communicator");
  const Topology topology = gpus == 1 ? Topology::shared : direct::find_topology(agreement, gpu);
  const hybrid::TableKey key{gpu.model(),
                             arguments.resources.title,
                             node.size(),
                             gpus,
                             name_of(topology),
                             sharing_of(node, gpu, gpus),
                             arguments.settings.max_blocks};
  std::optional<hybrid::Table> table = hybrid::find_table(agreement, key, gpu);
  const bool may_try_again = table && !table->failure.empty() && !table->failure_is_final;
  if ((!table || may_try_again) && should_measure(agreement, arguments, topology))
    table = hybrid::tune_at_first_use(vendor, agreement, key, arguments.resources.tuning_overrides);

  const bool is_wanted = demands.hybrid || demands.deterministic;
  if (table && table->failure_is_final && demands.hybrid)
    fail(ANYCCL_UNAVAILABLE, table->failure, "; delete ", hybrid::path_for(key), " to have the GPUs tested again");
  if (table && !table->failure.empty() && !demands.hybrid && (table->failure_is_final || !is_wanted)) {
    log_line("using only the vendor back end: " + table->failure);
    if (table->failure_is_final)
      vendor.queue()->set_timeout_hint("anyccl's own test of these GPUs failed: " + table->failure);
    return vendor_alone(table->failure);
  }
  if (!is_wanted && !table) return vendor_alone("these GPUs have no tuning table; `anyccl tune` makes one");
  if (!is_wanted && table->format != 1 && table->is_empty()) return vendor_alone(hybrid::kLibraryIsFaster);
  arguments.routing = {key, table.value_or(hybrid::Table()), demands.deterministic, !is_wanted && table->format != 1};
  return {find_backend("hybrid"), demands.hybrid};
}

bool could_be_hybrid(const Config& config) {
  return config.resources.library != nullptr && config.resources.gpu != nullptr;
}

std::unique_ptr<Backend> wrap(const WrapperChoice& wrapper, CreateArguments& arguments) {
  try {
    if (wrapper.entry != nullptr) return wrapper.entry->create(arguments);
  } catch (const Failure& failure) {
    // All ranks get here alike.
    if (wrapper.required || arguments.node->faulted() || failure.status() == ANYCCL_MISMATCH) throw;
    log_line(base::concat("using only the ", arguments.base->name(), " back end: ", failure.what()));
    if (auto* const vendor = dynamic_cast<QueuedBackend*>(arguments.base.get())) vendor->set_why_alone(failure.what());
  }
  return std::move(arguments.base);
}

// Where fixed bits are asked for and `direct` is not to be had, `ordered` gives them. Without either, the vendor back
// end refuses the calls that need them. This looks only at what all hosts know, so that they decide alike.
// Hosts that attach exchange nothing, and must all be given the same settings, as the library's own variables must.
WrapperChoice choose_ordered(const CreateArguments& arguments) {
  if (std::string_view(arguments.base->name()) != "vendor") return {};
  const bool host_decides = arguments.node->has_all_ranks() || arguments.settings.attaches;
  Demands demands = host_decides ? demands_of(*arguments.node) : Demands();
  for (const PeerInfo& info : arguments.all_ranks) demands.add(info);
  if (!demands.deterministic) return {};
  vendor::demand_fixed_bits(*arguments.base);
  if (demands.vendor) {
    dynamic_cast<QueuedBackend&>(*arguments.base).set_why_alone("a rank asks for the vendor back end");
    return {};
  }
  return {&ordered_backend(), false};
}

std::unique_ptr<Backend> add_own_kernels(CreateArguments& arguments) {
  arguments.base = wrap(choose_hybrid(arguments), arguments);
  return wrap(choose_ordered(arguments), arguments);
}

}  // namespace

Config choose_config(const Settings& settings) {
  const BackendEntry* const requested = requested_backend(settings);
  const BackendEntry* base = requested;
  if (base == nullptr) base = find_backend(settings.device.is_gpu || settings.host_memory ? "vendor" : "shm");
  if (base->builds_on != nullptr) base = find_backend(base->builds_on);
  if (!base->capabilities.uses_library && (!settings.library.empty() || settings.nccl_comm != nullptr)) {
    fail(ANYCCL_INVALID_ARGUMENT,
         "`library` and `nccl_comm` are for the vendor back end; ask for a GPU, or for `host_memory`");
  }
  return {settings, requested, base};
}

void probe(Config& config, int local_rank) {
  // What only a wrapper needs is checked when it is created, where all ranks hear of a failure at once.
  config.resources = config.base->probe(config.settings, local_rank);
  if (config.base->read_tuning != nullptr) config.resources.tuning_overrides = config.base->read_tuning();
  if (!config.settings.attaches) return;
  // NCCL lets the ranks capture a call on any streams, which takes one channel for all graphs.
  const size_t max_blocks = config.settings.max_blocks;
  config.resources.tuning_overrides.insert(
      0, "streams=1," + (max_blocks != 0 ? base::concat("most_blocks=", max_blocks, ",") : ""));
}

std::unique_ptr<Backend> create_backend(const Config& config, std::shared_ptr<NodeGroup> node,
                                        std::span<const PeerInfo> all_ranks,
                                        std::shared_ptr<multi_host::Transport> transport) {
  CreateArguments arguments{config.settings, config.resources, std::move(node), all_ranks, std::move(transport)};
  // The base comes first, since the ranks of other hosts wait in its creation even if this host then refuses to go on.
  arguments.base = config.base->create(arguments);
  WrapperChoice wrapper;
  if (!config.base->capabilities.on_gpu) wrapper = choose_mpi(config, arguments);
  return could_be_hybrid(config) ? add_own_kernels(arguments) : wrap(wrapper, arguments);
}

std::unique_ptr<Backend> complete_split(const Config& config, std::unique_ptr<Backend> backend) {
  if (!could_be_hybrid(config)) return backend;
  CreateArguments arguments{config.settings, config.resources, backend->shared_node()};
  arguments.base = std::move(backend);
  return add_own_kernels(arguments);
}

}  // namespace anyccl::runtime
