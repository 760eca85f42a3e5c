#include "base/environment.hpp"
#include "base/json_text.hpp"
#include "runtime/api/boundary.hpp"
#include "runtime/backends/direct/direct_backend.hpp"
#include "runtime/backends/mpi/library.hpp"
#include "runtime/backends/vendor/search.hpp"
#include "runtime/backends/vendor/target.hpp"
#include "runtime/gpu/own_kernels.hpp"
#include "runtime/reduce/reduce.hpp"
#include "runtime/rendezvous/launcher.hpp"
#include "runtime/team/report.hpp"

using namespace anyccl::runtime;
using anyccl::base::JsonText;

namespace {

std::string name_of(const char* backend) {
  return anyccl::base::lower_case(non_null("backend_available", "backend", backend));
}

// Throws if the back end cannot be used. Returns the target of one that uses a vendor's library.
std::optional<vendor::Target> probe(const char* backend) {
  const std::string name = name_of(backend);
  if (name == "direct") direct::choose_gpu({}, 0);
  if (name == "mpi") mpi::load_module();
  if (name == "shm" || name == "mpi" || name == "direct") return std::nullopt;
  Settings settings;
  settings.device.is_gpu = true;
  if (name == "nccl") settings.device.vendor = Vendor::nvidia;
  if (name == "rccl") settings.device.vendor = Vendor::amd;
  if (!settings.device.vendor && name != "vendor" && name != "hybrid") {
    fail(ANYCCL_INVALID_ARGUMENT, "unknown back end '", backend,
         "'; expected shm, mpi, vendor, direct, hybrid, nccl or rccl");
  }
  const vendor::Target target = vendor::choose_target(settings, 0);
  if (name == "hybrid") check_has_kernels(*target.gpu);
  return target;
}

// What `report` gives, or an object with the error that it throws.
template <class Report>
JsonText or_error(Report report) {
  try {
    return report();
  } catch (const Failure& failure) {
    return JsonText::object({{"error", failure.what()}});
  }
}

JsonText report_driver(const GpuDriver& driver) {
  std::vector<JsonText> gpus;
  for (int ordinal = 0; ordinal < driver.gpu_count(); ++ordinal) {
    const Gpu& gpu = driver.gpu(ordinal);
    const std::string architecture = driver.vendor() == Vendor::nvidia
                                         ? anyccl::base::concat("sm_", gpu.capability())
                                         : anyccl::base::concat("gfx", gpu.capability(), "x");
    gpus.push_back(JsonText::object({{"device", gpu.name()}, {"model", gpu.model()}, {"architecture", architecture}}));
  }
  return JsonText::object({{"error", {}}, {"path", driver.path()}, {"version", driver.version_text()}, {"gpus", gpus}});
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

JsonText report_launch() {
  const Launch launch = current_launch();
  return JsonText::object({{"error", {}},
                           {"name", launch.launcher.empty() ? JsonText() : launch.launcher},
                           {"rank", launch.rank},
                           {"size", launch.size},
                           {"local_size", launch.local_size}});
}

JsonText report_machine() {
  const vendor::SearchResult nccl = vendor::search_for(Vendor::nvidia);
  const vendor::SearchResult rccl = vendor::search_for(Vendor::amd);
  const JsonText hip = or_error([&] {
    if (rccl.library == nullptr) fail(ANYCCL_UNAVAILABLE, "HIP is reached through RCCL, which was not found");
    return report_driver(rccl.library->driver());
  });
  return JsonText::object({
      {"format_version", 1},
      {"version", anyccl_version()},
      {"cpu", or_error([] { return JsonText::object({{"error", {}}, {"kernels", chosen_kernels().name}}); })},
      {"mpi", or_error([] {
         return JsonText::object(
             {{"error", {}}, {"module", mpi::module_path()}, {"version", mpi::load_module().name()}});
       })},
      {"direct", JsonText::object({{"targets", kernel_targets()}})},
      {"launcher", or_error(report_launch)},
      {"drivers",
       JsonText::object({{"cuda", or_error([] { return report_driver(GpuDriver::cuda()); })}, {"hip", hip}})},
      {"libraries", JsonText::object({{"nccl", report_search(nccl)}, {"rccl", report_search(rccl)}})},
  });
}

}  // namespace

int anyccl_backend_available(const char* backend) {
  return guarded([&] { probe(backend); }) == ANYCCL_OK ? 1 : 0;
}

int anyccl_collective_available(const char* backend, anyccl_collective collective, anyccl_dtype dtype, anyccl_op op) {
  const anyccl_status status = guarded([&] {
    if (!in_table(kCollectives, collective))
      fail(ANYCCL_INVALID_ARGUMENT, static_cast<int>(collective), " is not an anyccl_collective");
    if (collective != ANYCCL_BARRIER) check_dtype(collective, dtype);
    if (traits(collective).reduces) check_op(collective, op);
    const std::optional<vendor::Target> target = probe(backend);
    if (name_of(backend) == "direct") direct::check_collective(collective);
    if (target && traits(collective).reduces) vendor::check_reduction(*target, collective, dtype, op);
  });
  return status == ANYCCL_OK ? 1 : 0;
}

anyccl_status anyccl_launcher_place(int* rank, int* size, int* local_rank, int* local_size) {
  return guarded([&] {
    const Launch launch = read_launch(anyccl::base::environment);
    if (rank != nullptr) *rank = launch.rank;
    if (size != nullptr) *size = launch.launcher.empty() ? 0 : launch.size;
    if (local_rank != nullptr) *local_rank = launch.local_rank.value_or(-1);
    if (local_size != nullptr) *local_size = launch.local_size.value_or(-1);
  });
}

const char* anyccl_machine_report() {
  thread_local std::string report;
  return guarded([] { report = report_machine().str(); }) == ANYCCL_OK ? report.c_str() : nullptr;
}

const char* anyccl_jobs_report() {
  thread_local std::string report;
  return guarded([] { report = report_live_teams(); }) == ANYCCL_OK ? report.c_str() : nullptr;
}
