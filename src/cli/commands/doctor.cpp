#include <fmt/format.h>

#include <memory>

#include "anyccl/anyccl.hpp"
#include "base/text.hpp"
#include "cli/commands/bitcode_report.hpp"
#include "cli/commands/commands.hpp"
#include "cli/json_output.hpp"
#include "cli/release_tools.hpp"

namespace anyccl::cli {
namespace {

void check_all_reduce(const std::string& device, int ranks) {
  constexpr size_t kCount = 100'000;
  Options options;
  options.device = device.c_str();
  options.backend = "auto";
  options.timeout = 60;
  LocalRanks comms(ranks, options);
  std::vector<Buffer<int>> buffers;
  std::vector<int> values(kCount);
  for (Communicator& comm : comms) {
    for (size_t i = 0; i < kCount; ++i) values[i] = static_cast<int>(i) + comm.rank();
    comm.copy(buffers.emplace_back(comm.alloc<int>(kCount)), values);
    comm.wait();
  }
  comms.all_reduce({buffers.begin(), buffers.end()}, {buffers.begin(), buffers.end()});
  comms.wait();
  for (Communicator& comm : comms) {
    comm.copy(values, buffers[static_cast<size_t>(comm.rank())]);
    comm.wait();
    for (size_t i = 0; i < kCount; ++i) {
      if (values[i] != ranks * static_cast<int>(i) + ranks * (ranks - 1) / 2) {
        throw std::runtime_error(fmt::format("element {} on rank {} is wrong", i, comm.rank()));
      }
    }
  }
}

Json self_test(const std::string& device, int ranks) {
  Json result = {{"device", device}, {"ranks", ranks}, {"error", nullptr}};
  try {
    check_all_reduce(device, ranks);
  } catch (const std::exception& error) {
    result["error"] = error.what();
  }
  return result;
}

Json self_tests(const Json& report) {
  Json results = Json::array({self_test("cpu", 2)});
  for (const auto& [prefix, driver] : report["drivers"].items()) {
    if (driver["error"].is_null()) results.push_back(self_test(prefix, static_cast<int>(driver["gpus"].size())));
  }
  return results;
}

// Adds to each library's entry the GPUs that it has no code for. Returns whether there are any.
bool find_missing_code(Json& report) {
  bool any = false;
  for (const auto& [name, vendor] : {std::pair{"nccl", "cuda"}, {"rccl", "hip"}}) {
    Json& library = report["libraries"][name];
    Json& missing = library["no_code_for"] = Json::array();
    if (library["path"].is_null()) continue;
    for (const Json& gpu : report["drivers"][vendor].value("gpus", Json::array())) {
      if (const auto others = architectures_instead_of(library["path"], gpu["architecture"]))
        missing.push_back({{"device", gpu["device"]}, {"architecture", gpu["architecture"]}, {"has", *others}});
    }
    any |= !missing.empty();
  }
  return any;
}

std::string text(const Json& value) { return base::printable(value.get<std::string>()); }

void print_driver(const char* title, const Json& driver) {
  if (!driver["error"].is_null()) return fmt::print("{}: no GPU: {}\n", title, text(driver["error"]));
  fmt::print("{}: version {}, {}\n", title, text(driver["version"]), text(driver["path"]));
  for (const Json& gpu : driver["gpus"]) {
    fmt::print("  {}  {} ({})\n", text(gpu["device"]), text(gpu["model"]), text(gpu["architecture"]));
  }
}

void print_library(const char* title, const Json& library) {
  if (library["path"].is_null()) {
    fmt::print("{}: not found\n", title);
  } else {
    fmt::print("{}: version {}, {}\n", title, text(library["version"]), text(library["path"]));
  }
  for (const Json& attempt : library["tried"]) {
    fmt::print("  tried {} ({}): {}\n", text(attempt["path"]), text(attempt["source"]),
               attempt["error"].is_null() ? "taken" : text(attempt["error"]));
  }
  for (const Json& path : library["shadowed"]) fmt::print("  shadowed, so not used: {}\n", text(path));
  for (const Json& gpu : library["no_code_for"]) {
    fmt::print("  has NO CODE for {} ({}), but only for {}\n", text(gpu["device"]), text(gpu["architecture"]),
               base::join(gpu["has"].get<std::vector<std::string>>(), ", "));
  }
  if (!library["missing_symbols"].empty()) {
    fmt::print("  lacks, and is used without: {}\n",
               base::join(library["missing_symbols"].get<std::vector<std::string>>(), ", "));
  }
}

void print_kernels(const Json& direct) {
  const auto targets = direct["targets"].get<std::vector<std::string>>();
  fmt::print("Kernels of the direct back end: {}\n",
             targets.empty() ? "none; install clang-19 and lld-19 or set LLVM_ROOT, and build again"
                             : base::join(targets, ", "));
}

void print_bitcode(const Json& bitcode) {
  if (!bitcode["error"].is_null()) return fmt::print("Bitcode for Triton: {}\n", text(bitcode["error"]));
  fmt::print("Bitcode for Triton: LLVM {}, for {}, in {}\n", bitcode["llvm"].get<int>(),
             base::join(bitcode["targets"].get<std::vector<std::string>>(), ", "), text(bitcode["folder"]));
}

void print_report(const Json& report) {
  fmt::print("anyccl {}\n", text(report["version"]));
  const Json& cpu = report["cpu"];
  fmt::print("CPU: {}\n", cpu["error"].is_null() ? text(cpu["kernels"]) + " kernels" : text(cpu["error"]));
  const Json& launcher = report["launcher"];
  if (!launcher["error"].is_null()) {
    fmt::print("Launcher: {}\n", text(launcher["error"]));
  } else if (launcher["name"].is_null()) {
    fmt::print("Launcher: none, so a communicator has one rank\n");
  } else {
    fmt::print("Launcher: {}, rank {} of {}\n", text(launcher["name"]), launcher["rank"].get<int>(),
               launcher["size"].get<int>());
  }
  const Json& mpi = report["mpi"];
  fmt::print("MPI: {}\n",
             mpi["error"].is_null() ? text(mpi["version"]) + ", through " + text(mpi["module"]) : text(mpi["error"]));
  print_driver("CUDA", report["drivers"]["cuda"]);
  print_library("NCCL", report["libraries"]["nccl"]);
  print_driver("HIP", report["drivers"]["hip"]);
  print_library("RCCL", report["libraries"]["rccl"]);
  print_kernels(report["direct"]);
  print_bitcode(report["bitcode"]);
  for (const Json& test : report["self_tests"]) {
    fmt::print("Self-test, all-reduce on {} x {}: {}\n", test["ranks"].get<int>(), text(test["device"]),
               test["error"].is_null() ? "passed" : "FAILED: " + text(test["error"]));
  }
}

int examine(bool as_json, bool skip_self_test) {
  const char* facts = anyccl_machine_report();
  if (facts == nullptr) throw std::runtime_error(anyccl_last_error());
  Json report = Json::parse(facts);
  const bool lacks_code = find_missing_code(report);
  report["bitcode"] = bitcode_report();
  report["self_tests"] = skip_self_test ? Json::array() : self_tests(report);
  if (as_json) {
    print_json(report);
  } else {
    print_report(report);
  }
  const auto& tests = report["self_tests"];
  const bool passed = std::all_of(tests.begin(), tests.end(), [](const Json& test) { return test["error"].is_null(); });
  return passed && !lacks_code ? kSuccess : kFailure;
}

}  // namespace

Command doctor_command() {
  struct Arguments {
    bool json = false;
    bool skip_self_test = false;
  };
  const auto given = std::make_shared<Arguments>();
  return {
      .name = "doctor",
      .summary = "Show the GPUs and libraries that were found, why others were not, and whether they work",
      .example = "ANYCCL_NCCL_LIBRARY=build/lib/libnccl.so.2 anyccl doctor",
      .flags = {{"--json", "", "Print JSON", &given->json},
                {"--no-self-test", "", "Do not run an all-reduce on each kind of device", &given->skip_self_test}},
      .run = [given](const Invocation&) { return examine(given->json, given->skip_self_test); },
  };
}

}  // namespace anyccl::cli
