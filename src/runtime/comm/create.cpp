#include "runtime/comm/create.hpp"

#include <numeric>

#include "base/environment.hpp"
#include "runtime/backend/agreement.hpp"
#include "runtime/backends/vendor/vendor_backend.hpp"
#include "runtime/bootstrap/failed_rank.hpp"
#include "runtime/bootstrap/failure_files.hpp"
#include "runtime/bootstrap/folder.hpp"
#include "runtime/bootstrap/launcher.hpp"
#include "runtime/bootstrap/local_bootstrap.hpp"
#include "runtime/bootstrap/peer_info.hpp"
#include "runtime/comm/setup_call.hpp"
#include "runtime/comm/trace.hpp"
#include "runtime/node/faults.hpp"

namespace anyccl::runtime {
namespace {

// All ranks must choose alike, so this looks only at what they have in common.
BootstrapMethod choose_method(const Config& config, const JobInfo& job) {
  const Settings& settings = config.settings;
  if (settings.nccl_comm != nullptr) return BootstrapMethod::adopted;
  if (settings.mpi_comm != nullptr || config.requests("mpi")) return BootstrapMethod::mpi;
  const bool launched = settings.size == 0;
  if ((launched ? job.size : settings.size) == 1) return BootstrapMethod::none;
  const bool mpi_can_help = launched && job.by_mpi && (job.spans_hosts() || base::environment("ANYCCL_HOST_ID"));
  // CPU ranks on several hosts will need MPI for their data anyway.
  if (mpi_can_help && config.requested == nullptr && !config.base->capabilities.on_gpu) return BootstrapMethod::mpi;
  if (settings.all_gather != nullptr) return BootstrapMethod::callback;
  if (!settings.rendezvous_dir.empty()) return BootstrapMethod::folder;
  if (mpi_can_help) return BootstrapMethod::mpi;
  if (launched && job.spans_hosts()) {
    fail(ANYCCL_UNAVAILABLE, "this job has ", job.size, " ranks, of which ", job.local_size.value_or(0),
         " are on this host: ", kSeveralHostsAdvice);
  }
  if (settings.id.empty() && job.spans_hosts()) {
    fail(ANYCCL_UNAVAILABLE,
         "this job spans hosts, where ranks with an explicit place need ANYCCL_RENDEZVOUS_DIR to meet");
  }
  return BootstrapMethod::none;
}

// The text under which the ranks of this communicator, and no others, find each other.
std::string bootstrap_key(const Settings& settings, const JobInfo& job, BootstrapMethod method) {
  // Ranks that give their own rank, size and id may come from different launchers, whose keys differ.
  const bool stands_alone = settings.size != 0 && !settings.id.empty();
  std::string key = stands_alone ? explicit_job_key(base::environment) : job.job_key;
  if (method == BootstrapMethod::folder && job.key_is_local && job.local_size != job.size) key.clear();
  const bool needs_key = method == BootstrapMethod::folder || (method == BootstrapMethod::none && settings.size > 1);
  if (needs_key && key.empty() && settings.id.empty()) {
    fail(ANYCCL_INVALID_ARGUMENT,
         "nothing tells these ranks from those of another job: set the `id` option or ANYCCL_JOB_ID");
  }
  return key + "|id " + settings.id;
}

std::pair<int, int> given_place(const Settings& settings, const JobInfo& job) {
  return settings.size == 0 ? std::pair(job.rank, job.size) : std::pair(settings.rank, settings.size);
}

BootstrapPlan choose_bootstrap(const Config& config, const JobInfo& job) {
  BootstrapPlan plan;
  plan.method = choose_method(config, job);
  plan.key = bootstrap_key(config.settings, job, plan.method);
  if (plan.method == BootstrapMethod::mpi) {
    const Settings& settings = config.settings;
    plan.through_mpi = std::make_shared<mpi::Creation>(settings.mpi_comm, settings.id, settings.wait_policy);
  }
  return plan;
}

// This is the part of a plan that depends on the rank's own machine, and so may fail on one rank alone.
void complete_plan(BootstrapPlan& plan, Config config, const JobInfo& job) {
  open_trace();
  const Settings& settings = config.settings;
  const bool launched = settings.size == 0;
  std::pair place = given_place(settings, job);
  probe(config, launched ? job.local_rank.value_or(job.rank) : settings.rank);

  if (settings.nccl_comm != nullptr) place = vendor::adopted_place(*config.resources.library, settings.nccl_comm);
  if (plan.method == BootstrapMethod::mpi) {
    const std::pair in_mpi(plan.through_mpi->rank(), plan.through_mpi->size());
    if (in_mpi != place && (settings.mpi_comm == nullptr || !launched)) {
      fail(ANYCCL_UNAVAILABLE, "this is rank ", place.first, " of ", place.second, ", but ",
           plan.through_mpi->mpi_name(), " makes it rank ", in_mpi.first, " of ", in_mpi.second,
           "; start the job with that MPI's mpirun, or set ANYCCL_MPI_MODULE");
    }
    place = in_mpi;
  }
  plan.info = own_peer_info(config, place.first, place.second);
  plan.info.attempt = failed_attempts(plan.key, place.first);
  if (launched && !job.launcher.empty()) plan.info.job_rank = job.rank;
  plan.config = std::make_shared<Config>(std::move(config));
}

// Sends a PeerInfo that carries the failure by the way that the other ranks are waiting on. Their own library is the
// only way to ranks that adopt a communicator, and that may be just what has failed.
void announce_failure(const BootstrapPlan& plan, const Settings& settings, std::pair<int, int> place,
                      const Failure& failure) noexcept try {
  if (plan.through_mpi) return plan.through_mpi->give_up(failure);
  if (place.second == 1) return;
  PeerInfo info = make_peer_info(place.first, place.second, "", "");
  info.attempt = failed_attempts(plan.key, info.rank);
  set_failure(info, failure);
  count_attempt(plan.key, info.rank, failure.status());
  switch (plan.method) {
    case BootstrapMethod::none:
      announce_failure_on_host(plan.key, info);
      break;
    case BootstrapMethod::callback:
      settings.all_gather(settings.all_gather_context, &info,
                          std::vector<PeerInfo>(static_cast<size_t>(info.size)).data(), sizeof info);
      break;
    case BootstrapMethod::folder: {
      // The file is for the ranks that are waiting, and the exchange for those that are about to come.
      FailureFiles files(settings.rendezvous_dir, plan.key, info.attempt);
      files.give_up(creation_fault(info.rank, failure));
      exchange_through_folder(settings.rendezvous_dir, plan.key, info, {.timeout = kLinger});
      break;
    }
    case BootstrapMethod::mpi:
    case BootstrapMethod::adopted:
      break;
  }
} catch (const std::exception&) {
  return;  // The exchange ends in an error by design, and the caller has a better one.
}

// A rank whose own settings are wrong does not know for certain how the others bootstrap, so it assumes the defaults.
// Of the back ends, only `mpi` changes the way to the others.
void announce_wrong_settings(anyccl_options options, const Failure& failure) noexcept try {
  options.device = "cpu";
  options.library = nullptr;
  options.host_memory = options.nccl_comm != nullptr ? 1 : 0;
  options.timeout = 5;
  options.threads = 1;
  options.parallel_threads = nullptr;
  options.parallel_for = nullptr;
  Settings settings = read_settings(options);
  const JobInfo job = current_job_info();
  if (!job.by_mpi || base::lower_case(base::trim(settings.backend)) != "mpi") settings.backend = "auto";
  const Config config = choose_config(settings);
  announce_failure(choose_bootstrap(config, job), config.settings, given_place(config.settings, job), failure);
} catch (const std::exception&) {
  return;  // The rank does not even know its place in the job.
}

Config read_config(const anyccl_options& options) try {
  return choose_config(read_settings(options));
} catch (const std::exception&) {
  announce_wrong_settings(options, current_failure());
  throw;
}

LocalBootstrap local_bootstrap(const BootstrapPlan& plan, std::string key, uint64_t id, std::vector<int> ranks) {
  const size_t payload_bytes = plan.config->payload_bytes(ranks.size());
  return {.key = std::move(key),
          .id = id,
          .info = plan.info,
          .ranks = std::move(ranks),
          .wait_policy = plan.config->settings.wait_policy,
          .origin = create_signature(plan.info.size),
          .payload_bytes = payload_bytes};
}

// The ranks do not know yet which of them share a host, so each runs the all-gather on a node group of its own.
void exchange_through_adopted(const BootstrapPlan& plan, std::vector<PeerInfo>& infos) {
  const Config& config = *plan.config;
  const std::shared_ptr<NodeGroup> alone =
      join_node_group(local_bootstrap(plan, "", plan.info.nonce, {plan.info.rank}));
  const std::unique_ptr<Backend> backend =
      vendor::adopt_backend(vendor_target(config.settings, config.resources), alone, config.settings.nccl_comm);
  const SetupCall call(*backend, alone->origin());
  exchange_bytes(*backend, call.signature(), &plan.info, infos.data(), sizeof(PeerInfo));
}

std::vector<PeerInfo> exchange_infos(const BootstrapPlan& plan, const CreationCheck& check) {
  const Settings& settings = plan.config->settings;
  if (plan.method == BootstrapMethod::mpi) return plan.through_mpi->exchange(plan.info);
  if (plan.method == BootstrapMethod::folder) {
    WaitPolicy wait_policy = settings.wait_policy;
    wait_policy.creation_check = &check;
    return exchange_through_folder(settings.rendezvous_dir, plan.key, plan.info, wait_policy);
  }
  std::vector<PeerInfo> infos(static_cast<size_t>(plan.info.size));
  if (plan.method == BootstrapMethod::adopted) {
    exchange_through_adopted(plan, infos);
  } else if (const int result =
                 settings.all_gather(settings.all_gather_context, &plan.info, infos.data(), sizeof(PeerInfo))) {
    fail(ANYCCL_SYSTEM_ERROR, "the `all_gather` callback returned ", result);
  }
  return infos;
}

LocalBootstrap bootstrap_on_one_host(const BootstrapPlan& plan) {
  if (!plan.local_ranks.empty()) {
    check_node_size(plan.local_ranks.size());
    const uint64_t id = base::hash_text(plan.key);
    return local_bootstrap(plan, node_key(id, plan.info.host), id, plan.local_ranks);
  }
  const auto size = static_cast<size_t>(plan.info.size);
  check_node_size(size);
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  LocalBootstrap bootstrap = local_bootstrap(plan, plan.key, plan.info.nonce, std::move(ranks));
  bootstrap.wait_policy.assumes_one_host = true;
  return bootstrap;
}

LocalBootstrap bootstrap_among(const BootstrapPlan& plan, const std::vector<PeerInfo>& infos) {
  check_peer_infos(plan.info, infos);
  std::vector<int> ranks;
  for (const PeerInfo& info : infos) {
    if (info.host == plan.info.host) ranks.push_back(info.rank);
  }
  const uint64_t id = infos[0].nonce;
  return local_bootstrap(plan, node_key(id, plan.info.host), id, std::move(ranks));
}

// A rendezvous folder comes first, as the channel that the user has asked for.
std::shared_ptr<cross_host::Channel> channel_through_mpi(const BootstrapPlan& plan, const NodeGroup& node,
                                                         std::span<const PeerInfo> infos) {
  const Config& config = *plan.config;
  const bool is_needed =
      config.base->capabilities.on_gpu && !node.has_all_ranks() && config.settings.rendezvous_dir.empty();
  return is_needed && plan.through_mpi ? plan.through_mpi->channel(infos) : nullptr;
}

}  // namespace

PeerInfo own_peer_info(const Config& config, int rank, int size) {
  const Resources& resources = config.resources;
  // The ranks of `direct` compare their settings later, once those have been fitted to their GPUs.
  PeerInfo info = make_peer_info(rank, size, resources.title,
                                 config.base->capabilities.on_gpu ? std::string() : resources.tuning_overrides);
  if (resources.gpu != nullptr) info.gpu = resources.gpu->identity();
  if (config.requested != nullptr)
    std::string_view(config.requested->name).copy(info.requested.data(), info.requested.size());
  info.deterministic = config.settings.deterministic ? 1 : 0;
  if (resources.library != nullptr && rank == 0 && config.settings.nccl_comm == nullptr)
    info.handle = vendor::make_unique_id(vendor_target(config.settings, resources)).bytes;
  return info;
}

BootstrapPlan plan_bootstrap(const anyccl_options& options) {
  Config config = read_config(options);
  const Settings settings = config.settings;
  const JobInfo job = current_job_info();
  BootstrapPlan plan = choose_bootstrap(config, job);
  try {
    complete_plan(plan, std::move(config), job);
  } catch (const std::exception&) {
    announce_failure(plan, settings, given_place(settings, job), current_failure());
    throw;
  }
  return plan;
}

BootstrapPlan plan_bootstrap_within_process(Settings settings) {
  settings.rendezvous_dir.clear();
  Config config = choose_config(settings);
  if (config.requests("mpi")) fail(ANYCCL_UNSUPPORTED, "the mpi back end takes one rank in each process");
  BootstrapPlan plan = choose_bootstrap(config, {});
  complete_plan(plan, std::move(config), {});
  return plan;
}

BootstrapPlan plan_attachment(Settings settings, std::vector<int> local_ranks) {
  BootstrapPlan plan{.key = "attached " + settings.id, .local_ranks = std::move(local_ranks)};
  settings.attaches = true;
  Config config = choose_config(settings);
  complete_plan(plan, std::move(config), current_job_info());
  const std::vector<int>& ranks = plan.local_ranks;
  if (!ranks.empty() &&
      (ranks.front() < 0 || ranks.back() >= plan.info.size || std::ranges::count(ranks, plan.info.rank) == 0 ||
       std::ranges::adjacent_find(ranks, std::greater_equal()) != ranks.end())) {
    fail(ANYCCL_INVALID_ARGUMENT,
         "comm_attach_on_host: `ranks` must be ascending ranks of the communicator, with this one among them");
  }
  return plan;
}

std::unique_ptr<Communicator> create_communicator(const BootstrapPlan& plan) {
  mpi::Creation* const through_mpi = plan.through_mpi.get();
  std::optional<FailureFiles> through_folder;
  if (plan.method == BootstrapMethod::folder)
    through_folder.emplace(plan.config->settings.rendezvous_dir, plan.key, plan.info.attempt);
  const CreationCheck check = [&] {
    if (through_folder) return through_folder->failure_elsewhere();
    return through_mpi != nullptr ? through_mpi->failure_elsewhere() : std::nullopt;
  };
  std::unique_ptr<Communicator> communicator;
  std::shared_ptr<NodeGroup> node;
  try {
    std::vector<PeerInfo> infos;
    if (plan.method != BootstrapMethod::none) infos = exchange_infos(plan, check);
    LocalBootstrap bootstrap =
        plan.method == BootstrapMethod::none ? bootstrap_on_one_host(plan) : bootstrap_among(plan, infos);
    bootstrap.wait_policy.creation_check = &check;
    node = join_node_group(bootstrap);
    // MPI's barriers keep the ranks of one host from going on, or from succeeding, when those of another have failed.
    if (through_mpi != nullptr) through_mpi->barrier();
    // Exit handlers run in reverse order, and the channel's must come after the one that writes the last report.
    std::shared_ptr<cross_host::Channel> channel = channel_through_mpi(plan, *node, infos);
    communicator =
        finish_creation(create_backend(*plan.config, node, infos,
                                       through_mpi != nullptr ? through_mpi->transport() : plan.callers_transport),
                        plan.config);
    communicator->set_channel(std::move(channel));
    if (through_mpi != nullptr) through_mpi->barrier();
  } catch (const std::exception&) {
    const Failure failure = current_failure();
    if (node) node->raise(creation_fault(plan.info.rank, failure));
    if (through_mpi != nullptr) through_mpi->give_up(failure);
    if (through_folder) through_folder->give_up(creation_fault(plan.info.rank, failure));
    count_attempt(plan.key, plan.info.rank, failure.status());
    throw;
  }
  count_attempt(plan.key, plan.info.rank, ANYCCL_OK);
  return communicator;
}

std::unique_ptr<Communicator> finish_creation(std::unique_ptr<Backend> backend, std::shared_ptr<const Config> config) {
  auto communicator = std::make_unique<Communicator>(std::move(backend), std::move(config));
  NodeGroup& node = communicator->node();
  const std::string activity = creation_activity(node);
  Agreement(node, activity.c_str()).run_on_all([] {});
  node.end_creation();
  return communicator;
}

}  // namespace anyccl::runtime
