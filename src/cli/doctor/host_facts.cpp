#include "cli/doctor/host_facts.hpp"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "base/files.hpp"
#include "base/text.hpp"

namespace anyccl::cli::doctor {
namespace {

constexpr std::array<std::string_view, 15> kSettingPrefixes = {
    "ANYCCL_BACKEND", "ANYCCL_DIRECT_", "ANYCCL_NCCL_", "ANYCCL_RCCL_", "ANYCCL_SHM_", "ANYCCL_SINGLE_COPY",
    "NCCL_",          "RCCL_",          "CUDA_",        "HIP_",         "HSA_",        "ROCM_",
    "ROCR_",          "GPU_MAX_",       "GPU_DEVICE_"};
constexpr std::array<std::string_view, 9> kPrivateWords = {"TOKEN", "SECRET", "KEY",    "PASS",   "CRED",
                                                           "AUTH",  "LICEN",  "HOSTID", "COMM_ID"};

// Returns what follows `start` in the first line of the file that begins with it, or null.
Json line_after(const std::string& path, std::string_view start = "") {
  for (const std::string& line : base::split(base::read_file(path, 65536).value_or(""), '\n')) {
    if (!line.starts_with(start)) continue;
    const size_t first = line.find_first_not_of(" \t:=\"", start.size());
    if (first != std::string::npos) return line.substr(first, line.find_last_not_of(" \"") + 1 - first);
  }
  return nullptr;
}

// An IOMMU or the PCIe switches' access control is the usual cause of peer access that is claimed but broken.
std::vector<std::string> boot_options() {
  std::vector<std::string> options = base::split(base::trim(base::read_file("/proc/cmdline").value_or("")), ' ');
  std::erase_if(options, [](const std::string& option) {
    return option.substr(0, option.find('=')).find("iommu") == std::string::npos && !option.starts_with("pci");
  });
  return options;
}

// An address may hold a password, whatever its variable is called.
bool could_be_secret(std::string_view name, std::string_view value) {
  const auto is_in_name = [&](std::string_view word) { return name.find(word) != std::string_view::npos; };
  return std::ranges::any_of(kPrivateWords, is_in_name) || value.find("://") != std::string_view::npos ||
         value.find('@') != std::string_view::npos;
}

}  // namespace

Json host_facts() {
  utsname system = {};
  uname(&system);
  return {{"system", line_after("/etc/os-release", "PRETTY_NAME")},
          {"kernel", base::concat(system.sysname, " ", system.release, " ", system.machine)},
          {"boot_options", base::join(boot_options(), " ")},
          {"cpu", line_after("/proc/cpuinfo", "model name")},
          {"cpu_threads", std::thread::hardware_concurrency()},
          {"nvidia_module", line_after("/proc/driver/nvidia/version", "NVRM version")},
          {"amdgpu_module", line_after("/sys/module/amdgpu/version")}};
}

Json relevant_settings() {
  std::map<std::string, Json> values;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    const auto is_prefix = [&](std::string_view prefix) { return text.starts_with(prefix); };
    if (equals == std::string_view::npos || std::ranges::none_of(kSettingPrefixes, is_prefix)) continue;
    const std::string name(text.substr(0, equals));
    const std::string value(text.substr(equals + 1));
    values[name] = could_be_secret(name, value) ? Json() : Json(value);
  }
  Json settings = Json::array();
  for (const auto& [name, value] : values) settings.push_back({{"name", name}, {"value", value}});
  return settings;
}

}  // namespace anyccl::cli::doctor
