#include "runtime/core/settings.hpp"

#include <algorithm>
#include <cstring>

#include "base/environment.hpp"

namespace anyccl::runtime {
namespace {

constexpr double kDefaultSilenceTimeout = 20;
constexpr double kDefaultTimeout = 600;
constexpr size_t kMostThreads = 1024;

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

ThreadPolicy read_thread_policy(const anyccl_options& options) {
  if ((options.parallel_for == nullptr) != (options.parallel_threads == nullptr))
    fail(ANYCCL_INVALID_ARGUMENT, "the options `parallel_for` and `parallel_threads` must be set together");
  ThreadPolicy policy{options.threads, options.parallel_threads, options.parallel_for, options.parallel_context};
  if (policy.threads > kMostThreads)
    fail(ANYCCL_INVALID_ARGUMENT, "the `threads` option is ", policy.threads, "; expected at most ", kMostThreads);
  const std::optional<std::string> text = base::environment("ANYCCL_THREADS");
  if (policy.threads != 0 || !text) return policy;
  policy.threads = base::parse_number<size_t>(base::trim(*text)).value_or(0);
  if (policy.threads == 0 || policy.threads > kMostThreads)
    fail(ANYCCL_INVALID_ARGUMENT, "ANYCCL_THREADS is '", *text, "'; expected a number from 1 to ", kMostThreads);
  return policy;
}

base::Clock::duration read_seconds(const char* variable, double otherwise) {
  const std::optional<std::string> text = base::environment(variable);
  if (!text) return base::from_seconds(otherwise);
  const double seconds = base::parse_number<double>(*text).value_or(0);
  if (seconds > 0) return base::from_seconds(seconds);
  fail(ANYCCL_INVALID_ARGUMENT, variable, " is '", *text, "'; expected a number of seconds above 0");
}

}  // namespace

base::Clock::duration read_timeout(double option) {
  if (option > 0) return base::from_seconds(option);
  if (option != 0) fail(ANYCCL_INVALID_ARGUMENT, "the `timeout` option is ", option, "; expected seconds above 0");
  return read_seconds("ANYCCL_TIMEOUT", kDefaultTimeout);
}

void copy_known_fields(const char* what, const void* given, void* upgraded, size_t upgraded_size,
                       const char* initialiser) {
  size_t given_size = 0;
  std::memcpy(&given_size, given, sizeof given_size);
  constexpr size_t kImplausible = 4096;
  if (given_size < sizeof given_size || given_size > kImplausible) {
    fail(ANYCCL_INVALID_ARGUMENT, what, "->struct_size is ", given_size, "; start from ", initialiser);
  }
  const auto* bytes = static_cast<const char*>(given);
  const size_t known = std::min(given_size, upgraded_size);
  if (std::any_of(bytes + known, bytes + given_size, [](char byte) { return byte != 0; })) {
    fail(ANYCCL_UNSUPPORTED, "an option is set that needs a newer libanyccl than ", anyccl_version());
  }
  std::copy(bytes + sizeof given_size, bytes + known, static_cast<char*>(upgraded) + sizeof given_size);
}

anyccl_options upgrade_options(const anyccl_options* options) {
  anyccl_options upgraded = ANYCCL_OPTIONS_INIT;
  if (options != nullptr) copy_known_fields("options", options, &upgraded, sizeof upgraded, "ANYCCL_OPTIONS_INIT");
  return upgraded;
}

std::optional<bool> read_switch(const char* variable) {
  const std::string text = base::environment(variable).value_or("");
  if (text.empty()) return std::nullopt;
  if (text != "0" && text != "1") fail(ANYCCL_INVALID_ARGUMENT, variable, " is '", text, "'; expected 0 or 1");
  return text == "1";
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
  const bool names_backend = options.backend != nullptr && *options.backend != '\0';
  settings.backend = names_backend ? options.backend : base::environment("ANYCCL_BACKEND").value_or("auto");
  settings.backend_source = names_backend ? "the `backend` option" : "ANYCCL_BACKEND";
  if (options.size < 0 || (options.size > 0 && (options.rank < 0 || options.rank >= options.size))) {
    fail(ANYCCL_INVALID_ARGUMENT, "rank ", options.rank, " of ", options.size,
         " makes no sense; expected 0 <= rank < size");
  }
  settings.rank = options.rank;
  settings.size = options.size;
  settings.id = text_or_empty(options.id);
  settings.wait_policy = {read_timeout(options.timeout), options.interrupted, options.interrupted_context};
  settings.silence_timeout = read_seconds("ANYCCL_SILENCE_TIMEOUT", kDefaultSilenceTimeout);
  settings.thread_policy = read_thread_policy(options);
  settings.deterministic = read_switch("ANYCCL_DETERMINISTIC").value_or(false) || options.deterministic != 0;
  settings.mpi_comm = options.mpi_comm;
  settings.rendezvous_dir = text_or_empty(options.rendezvous_dir);
  if (settings.rendezvous_dir.empty())
    settings.rendezvous_dir = base::environment("ANYCCL_RENDEZVOUS_DIR").value_or("");
  settings.all_gather = options.all_gather;
  settings.all_gather_context = options.all_gather_context;
  return settings;
}

}  // namespace anyccl::runtime
