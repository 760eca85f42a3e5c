#include "cli/doctor/machine.hpp"

#include <fmt/core.h>

#include <stdexcept>
#include <utility>
#include <vector>

#include "anyccl/anyccl.h"
#include "base/environment.hpp"
#include "base/text.hpp"
#include "cli/release_tools.hpp"

namespace anyccl::cli::doctor {
namespace {

std::string list_of(const Json& strings) {
  return base::printable(base::join(strings.get<std::vector<std::string>>(), ", "));
}

std::string describe_tables(const Json& tables) {
  std::string text;
  for (const Json& table : tables) {
    text +=
        fmt::format("  tuning table {}{}\n", text_of(table["path"]),
                    table["error"].is_null() ? "" : ": only the vendor's library is used: " + text_of(table["error"]));
  }
  return text;
}

std::string describe_links(const Json& driver) {
  const Json& links = driver["links"];
  bool any_refused = false;
  const std::string matrix = gpu_matrix(links.size(), [&](size_t from, size_t to) {
    const Json& link = links[from][to];
    const bool is_refused = link["peer_access"] == false;
    any_refused |= is_refused;
    const bool is_far = link["hops"].is_number() && link["hops"] > 1;
    return text_of(link["type"]) + (is_far ? "/" + link["hops"].dump() : "") + (is_refused ? "!" : "");
  });
  return fmt::format(
      "  Links, from each row to each column. {}\n{}",
      any_refused ? "The driver refuses peer access where there is a !." : "The driver allows peer access on all.",
      matrix);
}

std::string describe_driver(const char* title, const Json& driver) {
  if (!driver["error"].is_null()) return fmt::format("{}: no GPU: {}\n", title, text_of(driver["error"]));
  std::string text = fmt::format("{}: version {}, {}\n", title, text_of(driver["version"]), text_of(driver["path"]));
  for (const Json& gpu : driver["gpus"]) {
    text += fmt::format("  {}  {} ({}) at {}\n", text_of(gpu["device"]), text_of(gpu["model"]),
                        text_of(gpu["architecture"]), text_of(gpu["bus_id"]));
  }
  return driver["gpus"].size() > 1 ? text + describe_links(driver) : text;
}

// ROCm's commonest failures at start-up come from these variables, whether they are set or not.
std::string describe_rocm_settings() {
  std::string text;
  for (const char* name : {"HSA_ENABLE_IPC_MODE_LEGACY", "HSA_NO_SCRATCH_RECLAIM", "RCCL_MSCCLPP_ENABLE"})
    text += fmt::format("  {}: {}\n", name, base::printable(base::environment(name).value_or("not set")));
  return text;
}

std::string describe_library(const char* title, const Json& library, const Json& driver) {
  std::string text =
      library["path"].is_null()
          ? fmt::format("{}: not found{}\n", title,
                        driver["error"].is_null() ? ", so only the direct back end can use these GPUs" : "")
          : fmt::format("{}: version {}, {}\n", title, text_of(library["version"]), text_of(library["path"]));
  for (const Json& attempt : library["tried"]) {
    text += fmt::format("  tried {} ({}): {}\n", text_of(attempt["path"]), text_of(attempt["source"]),
                        attempt["error"].is_null() ? "taken" : text_of(attempt["error"]));
  }
  for (const Json& path : library["shadowed"]) text += fmt::format("  shadowed, so not used: {}\n", text_of(path));
  for (const Json& gpu : library["no_code_for"]) {
    text += fmt::format("  has NO CODE for {} ({}), but only for {}\n", text_of(gpu["device"]),
                        text_of(gpu["architecture"]), list_of(gpu["has"]));
  }
  if (!library["missing_symbols"].empty())
    text += fmt::format("  lacks, and is used without: {}\n", list_of(library["missing_symbols"]));
  return text;
}

}  // namespace

Json machine_facts() {
  const char* facts = anyccl_machine_report();
  if (facts == nullptr) throw std::runtime_error(anyccl_last_error());
  Json machine = Json::parse(facts);
  for (const auto& [name, vendor] : {std::pair{"nccl", "cuda"}, {"rccl", "hip"}}) {
    Json& library = machine["libraries"][name];
    Json& missing = library["no_code_for"] = Json::array();
    if (library["path"].is_null()) continue;
    for (const Json& gpu : machine["drivers"][vendor].value("gpus", Json::array())) {
      if (const auto others = architectures_instead_of(library["path"], gpu["architecture"]))
        missing.push_back({{"device", gpu["device"]}, {"architecture", gpu["architecture"]}, {"has", *others}});
    }
  }
  return machine;
}

bool lacks_code(const Json& machine) {
  const Json& libraries = machine["libraries"];
  return !libraries["nccl"]["no_code_for"].empty() || !libraries["rccl"]["no_code_for"].empty();
}

bool have_peer_access(const Json& driver, int first, int second) {
  const auto reaches = [&](int from, int to) {
    return driver.at("links").at(static_cast<size_t>(from)).at(static_cast<size_t>(to)).at("peer_access") == true;
  };
  return reaches(first, second) && reaches(second, first);
}

std::string describe_gpus(const Json& machine) {
  const Json& cuda = machine["drivers"]["cuda"];
  const Json& hip = machine["drivers"]["hip"];
  const Json& targets = machine["direct"]["targets"];
  return describe_driver("CUDA", cuda) + describe_library("NCCL", machine["libraries"]["nccl"], cuda) +
         describe_driver("HIP", hip) + (hip["error"].is_null() ? describe_rocm_settings() : "") +
         describe_library("RCCL", machine["libraries"]["rccl"], hip) +
         fmt::format("Kernels of the direct back end: {}\n",
                     targets.empty() ? "none; install clang-19 and lld-19 or set LLVM_ROOT, and build again"
                                     : list_of(targets)) +
         describe_tables(machine["direct"]["tables"]);
}

std::string gpu_matrix(size_t gpus, const std::function<std::string(size_t, size_t)>& cell) {
  std::string text = "     ";
  for (size_t to = 0; to < gpus; ++to) text += fmt::format(" {:>8}", to);
  for (size_t from = 0; from < gpus; ++from) {
    text += fmt::format("\n{:>5}", from);
    for (size_t to = 0; to < gpus; ++to) text += fmt::format(" {:>8}", from == to ? "-" : cell(from, to));
  }
  return text + "\n";
}

std::string text_of(const Json& value) { return base::printable(value.get<std::string>()); }

}  // namespace anyccl::cli::doctor
