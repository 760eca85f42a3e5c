#include "base/environment.hpp"
#include "base/thread_object.hpp"
#include "runtime/api/boundary.hpp"
#include "runtime/backends/mpi/library.hpp"
#include "runtime/backends/shm/stored_tuning.hpp"
#include "runtime/backends/vendor/search.hpp"
#include "runtime/bootstrap/launcher.hpp"
#include "runtime/comm/backend_table.hpp"
#include "runtime/core/json_text.hpp"
#include "runtime/cross_host/job_status.hpp"
#include "runtime/gpu/links.hpp"
#include "runtime/gpu/own_kernels.hpp"
#include "runtime/node/report.hpp"
#include "runtime/reduce/reduce.hpp"

using namespace anyccl::runtime;

namespace {

struct ProbedBackend {
  const BackendEntry& entry;
  Resources resources;
};

// Throws if the back end cannot be used. "nccl" and "rccl" mean the vendor back end with that one library.
ProbedBackend probe_by_name(const char* backend) {
  const std::string name = anyccl::base::lower_case(non_null("backend_available", "backend", backend));
  Settings settings;
  if (name == "nccl") settings.device.vendor = Vendor::nvidia;
  if (name == "rccl") settings.device.vendor = Vendor::amd;
  const BackendEntry* const entry = find_backend(settings.device.vendor ? "vendor" : name);
  if (entry == nullptr)
    fail(ANYCCL_INVALID_ARGUMENT, "unknown back end '", backend, "'; expected ", backend_names(), ", nccl or rccl");
  settings.device.is_gpu = entry->capabilities.on_gpu;
  return {*entry, entry->probe(settings, 0)};
}

// Returns what `report` returns, or an object with the error that it throws.
template <class Report>
JsonText or_error(Report report) {
  try {
    return report();
  } catch (const Failure& failure) {
    return JsonText::object({{"error", failure.what()}});
  }
}

// Returns a row of the matrix of links, and adds its links to `topology`.
JsonText report_links(const Gpu& gpu, Topology& topology) {
  std::vector<JsonText> row;
  for (int ordinal = 0; ordinal < gpu.driver().gpu_count(); ++ordinal) {
    const Gpu& peer = gpu.driver().gpu(ordinal);
    const Link link = link_between(gpu, peer.bus_id());
    topology = combine(topology, topology_of(link));
    row.push_back(JsonText::object(
        {{"type", name_of(link.type)}, {"hops", link.hops}, {"peer_access", claims_peer_access(gpu, peer)}}));
  }
  return row;
}

JsonText report_driver(const GpuDriver& driver) {
  std::vector<JsonText> gpus;
  std::vector<JsonText> links;
  Topology topology = Topology::shared;
  for (int ordinal = 0; ordinal < driver.gpu_count(); ++ordinal) {
    const Gpu& gpu = driver.gpu(ordinal);
    const std::string architecture = driver.vendor() == Vendor::nvidia
                                         ? anyccl::base::concat("sm_", gpu.capability())
                                         : anyccl::base::concat("gfx", gpu.capability(), "x");
    gpus.push_back(JsonText::object(
        {{"device", gpu.name()}, {"model", gpu.model()}, {"architecture", architecture}, {"bus_id", gpu.bus_id()}}));
    links.push_back(report_links(gpu, topology));
  }
  return JsonText::object({{"error", {}},
                           {"path", driver.path()},
                           {"version", driver.version_text()},
                           {"gpus", gpus},
                           {"links", links},
                           {"topology", name_of(topology)}});
}

JsonText report_search(const vendor::SearchResult& result) {
  std::vector<JsonText> tried;
  tried.reserve(result.attempts.size());
  for (const Attempt& attempt : result.attempts) {
    tried.push_back(JsonText::object({{"path", attempt.path},
                                      {"source", attempt.source},
                                      {"error", attempt.error.empty() ? JsonText() : attempt.error}}));
  }
  const vendor::Library* library = result.library;
  return JsonText::object({
      {"path", library != nullptr ? library->path() : JsonText()},
      {"version", library != nullptr ? library->version_text() : JsonText()},
      {"missing_symbols", library != nullptr ? library->missing_optional_symbols() : std::vector<std::string>()},
      {"tried", tried},
      {"shadowed", result.shadowed},
  });
}

JsonText report_job_info() {
  const JobInfo job = current_job_info();
  return JsonText::object({{"error", {}},
                           {"name", job.launcher.empty() ? JsonText() : job.launcher},
                           {"rank", job.rank},
                           {"size", job.size},
                           {"local_size", job.local_size}});
}

template <class Table>
JsonText report_tables(const std::vector<Table>& stored) {
  std::vector<JsonText> tables;
  tables.reserve(stored.size());
  for (const Table& table : stored)
    tables.push_back(
        JsonText::object({{"path", table.path}, {"error", table.failure.empty() ? JsonText() : table.failure}}));
  return tables;
}

JsonText report_machine() {
  const vendor::SearchResult nccl = vendor::search_for(Vendor::nvidia);
  const vendor::SearchResult rccl = vendor::search_for(Vendor::amd);
  // Without RCCL there may still be a HIP runtime, on which the direct back end runs.
  const JsonText hip =
      or_error([&] { return report_driver(rccl.library != nullptr ? rccl.library->driver() : GpuDriver::hip()); });
  return JsonText::object({
      {"format_version", 1},
      {"version", anyccl_version()},
      {"cpu", or_error([] { return JsonText::object({{"error", {}}, {"kernels", chosen_kernels().name}}); })},
      {"mpi", or_error([] {
         return JsonText::object(
             {{"error", {}}, {"module", mpi::module_path()}, {"version", mpi::load_module().name()}});
       })},
      {"direct", JsonText::object({{"targets", kernel_targets()}, {"tables", report_tables(hybrid::stored_tables())}})},
      {"shm", JsonText::object({{"tables", report_tables(shm::stored_tunings())}})},
      {"launcher", or_error(report_job_info)},
      {"drivers",
       JsonText::object({{"cuda", or_error([] { return report_driver(GpuDriver::cuda()); })}, {"hip", hip}})},
      {"libraries", JsonText::object({{"nccl", report_search(nccl)}, {"rccl", report_search(rccl)}})},
  });
}

}  // namespace

int anyccl_backend_available(const char* backend) {
  return guarded([&] { probe_by_name(backend); }) == ANYCCL_OK ? 1 : 0;
}

int anyccl_collective_available(const char* backend, anyccl_collective collective, anyccl_dtype dtype, anyccl_op op) {
  const anyccl_status status = guarded([&] {
    check_collective(collective);
    if (collective != ANYCCL_BARRIER) check_dtype(collective, dtype);
    if (traits(collective).reduces) check_op(collective, op);
    const auto [entry, resources] = probe_by_name(backend);
    if (const auto check = entry.capabilities.check_collective) check(resources, collective, dtype, op);
  });
  return status == ANYCCL_OK ? 1 : 0;
}

anyccl_status anyccl_launcher_place(int* rank, int* size, int* local_rank, int* local_size) {
  return guarded([&] {
    const JobInfo job = read_job_info(anyccl::base::environment);
    if (rank != nullptr) *rank = job.rank;
    if (size != nullptr) *size = job.launcher.empty() ? 0 : job.size;
    if (local_rank != nullptr) *local_rank = job.local_rank.value_or(-1);
    if (local_size != nullptr) *local_size = job.local_size.value_or(-1);
  });
}

const char* anyccl_machine_report() {
  std::string& report = anyccl::base::thread_object<std::string, struct OwnReport>();
  return guarded([&] { report = report_machine().str(); }) == ANYCCL_OK ? report.c_str() : nullptr;
}

const char* anyccl_jobs_report() {
  std::string& report = anyccl::base::thread_object<std::string, struct OwnReport>();
  return guarded([&] { report = report_live_nodes(cross_host::ask_for_other_hosts); }) == ANYCCL_OK ? report.c_str()
                                                                                                    : nullptr;
}
