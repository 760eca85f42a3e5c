#include "runtime/comm/settings.hpp"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "base/environment.hpp"

namespace anyccl::runtime {
namespace {

constexpr double kDefaultTimeout = 600;

std::string text_or_empty(const char* text) { return text != nullptr ? text : ""; }

DeviceName parse_device(const std::string& given) {
  const std::string text = base::lower_case(base::trim(given));
  if (text.empty() || text == "cpu") return {};
  const size_t colon = text.find(':');
  const std::string kind = text.substr(0, colon);
  DeviceName device;
  device.is_gpu = true;
  if (kind == "cuda") device.vendor = Vendor::nvidia;
  if (kind == "hip") device.vendor = Vendor::amd;
  if (colon != std::string::npos) device.ordinal = base::parse_number<int>(text.substr(colon + 1)).value_or(-1);
  if ((!device.vendor && kind != "gpu") || device.ordinal.value_or(0) < 0) {
    fail(ANYCCL_INVALID_ARGUMENT, "unknown device '", given, "'; expected cpu, gpu, cuda:N or hip:N");
  }
  return device;
}

std::pair<BackendKind, Combining> choose_backend(const anyccl_options& options, const Settings& settings) {
  const bool from_option = options.backend != nullptr && *options.backend != '\0';
  const std::string given = from_option ? options.backend : base::environment("ANYCCL_BACKEND").value_or("auto");
  const char* source = from_option ? "the `backend` option" : "ANYCCL_BACKEND";
  const std::string name = base::lower_case(base::trim(given));
  const bool needs_vendor = settings.device.is_gpu || settings.host_memory;
  if (name == "auto") return {needs_vendor ? BackendKind::vendor : BackendKind::by_hosts, Combining::if_useful};
  if (name == "direct" || name == "hybrid") {
    if (!settings.device.is_gpu)
      fail(ANYCCL_INVALID_ARGUMENT, source, " asks for ", name, ", but the device is cpu; ask for a GPU");
    return {name == "direct" ? BackendKind::direct : BackendKind::vendor, Combining::always};
  }
  if (name == "vendor") {
    if (needs_vendor) return {BackendKind::vendor, Combining::never};
    fail(ANYCCL_INVALID_ARGUMENT, source,
         " asks for vendor, but the device is cpu; ask for a GPU, or for `host_memory`");
  }
  if (name != "shm" && name != "mpi")
    fail(ANYCCL_INVALID_ARGUMENT, source, " is '", given, "'; expected auto, shm, mpi, vendor, direct or hybrid");
  if (needs_vendor) {
    fail(ANYCCL_INVALID_ARGUMENT, source, " asks for ", name, ", which runs on the CPU, but ",
         settings.device.is_gpu ? "the device is a GPU" : "`host_memory` is for the vendor back end");
  }
  return {name == "shm" ? BackendKind::shm : BackendKind::mpi, Combining::never};
}

}  // namespace

base::Clock::duration read_timeout(double option) {
  if (option > 0) return base::from_seconds(option);
  if (option != 0) fail(ANYCCL_INVALID_ARGUMENT, "the `timeout` option is ", option, "; expected seconds above 0");
  const std::optional<std::string> text = base::environment("ANYCCL_TIMEOUT");
  if (!text) return base::from_seconds(kDefaultTimeout);
  const double seconds = base::parse_number<double>(*text).value_or(0);
  if (seconds > 0) return base::from_seconds(seconds);
  fail(ANYCCL_INVALID_ARGUMENT, "ANYCCL_TIMEOUT is '", *text, "'; expected a number of seconds above 0");
}

void copy_known_options(const void* options, void* upgraded, size_t upgraded_size, const char* initialiser) {
  size_t given = 0;
  std::memcpy(&given, options, sizeof given);
  constexpr size_t kImplausible = 4096;
  if (given < sizeof given || given > kImplausible) {
    fail(ANYCCL_INVALID_ARGUMENT, "options->struct_size is ", given, "; start from ", initialiser);
  }
  const auto* bytes = static_cast<const char*>(options);
  const size_t known = std::min(given, upgraded_size);
  if (std::any_of(bytes + known, bytes + given, [](char byte) { return byte != 0; })) {
    fail(ANYCCL_UNSUPPORTED, "an option is set that needs a newer libanyccl than ", anyccl_version());
  }
  std::copy(bytes + sizeof given, bytes + known, static_cast<char*>(upgraded) + sizeof given);
}

anyccl_options upgrade_options(const anyccl_options* options) {
  anyccl_options upgraded = ANYCCL_OPTIONS_INIT;
  if (options != nullptr) copy_known_options(options, &upgraded, sizeof upgraded, "ANYCCL_OPTIONS_INIT");
  return upgraded;
}

Settings read_settings(const anyccl_options& options) {
  Settings settings;
  settings.host_memory = options.host_memory != 0;
  settings.nccl_comm = options.nccl_comm;
  settings.library = text_or_empty(options.library);
  const bool implies_gpu = options.device == nullptr && options.nccl_comm != nullptr && !settings.host_memory;
  settings.device = parse_device(implies_gpu ? "gpu" : text_or_empty(options.device));
  if (settings.host_memory && settings.device.is_gpu)
    fail(ANYCCL_INVALID_ARGUMENT, "`host_memory` is set, but the device is a GPU");
  std::tie(settings.backend, settings.combining) = choose_backend(options, settings);
  if (settings.backend != BackendKind::vendor && (!settings.library.empty() || settings.nccl_comm != nullptr)) {
    fail(ANYCCL_INVALID_ARGUMENT,
         "`library` and `nccl_comm` are for the vendor back end; ask for a GPU, or for `host_memory`");
  }
  if (options.size < 0 || (options.size > 0 && (options.rank < 0 || options.rank >= options.size))) {
    fail(ANYCCL_INVALID_ARGUMENT, "rank ", options.rank, " of ", options.size,
         " makes no sense; expected 0 <= rank < size");
  }
  settings.rank = options.rank;
  settings.size = options.size;
  settings.id = text_or_empty(options.id);
  settings.patience = {read_timeout(options.timeout), options.interrupted, options.interrupted_context};
  settings.deterministic = options.deterministic != 0;
  settings.mpi_comm = options.mpi_comm;
  settings.rendezvous_dir = text_or_empty(options.rendezvous_dir);
  if (settings.rendezvous_dir.empty())
    settings.rendezvous_dir = base::environment("ANYCCL_RENDEZVOUS_DIR").value_or("");
  settings.all_gather = options.all_gather;
  settings.all_gather_context = options.all_gather_context;
  return settings;
}

}  // namespace anyccl::runtime
