#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "anyccl/anyccl.hpp"
#include "base/text.hpp"
#include "cli/commands/bitcode_report.hpp"
#include "cli/commands/commands.hpp"
#include "cli/doctor/full.hpp"
#include "cli/doctor/machine.hpp"
#include "cli/json_output.hpp"

namespace anyccl::cli {
namespace {

using doctor::text_of;

void check_all_reduce(const std::string& device, const char* backend, int ranks) {
  constexpr size_t kCount = 100'000;
  Options options;
  options.device = device.c_str();
  options.backend = backend;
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

Json self_test(const std::string& device, const char* backend, int ranks) {
  Json result = {{"device", device}, {"ranks", ranks}, {"error", nullptr}};
  try {
    check_all_reduce(device, backend, ranks);
  } catch (const std::exception& error) {
    result["error"] = error.what();
  }
  return result;
}

Json self_tests(const Json& report) {
  Json results = Json::array({self_test("cpu", "auto", 2)});
  for (const auto& [prefix, driver] : report["drivers"].items()) {
    if (!driver["error"].is_null()) continue;
    const auto gpus = static_cast<int>(driver["gpus"].size());
    if (!report["libraries"][prefix == "cuda" ? "nccl" : "rccl"]["path"].is_null()) {
      results.push_back(self_test(prefix, "auto", gpus));
    } else {
      results.push_back(self_test(prefix, "direct", std::min(gpus, doctor::kMostDirectRanks)));
    }
  }
  return results;
}

void print_bitcode(const Json& bitcode) {
  if (!bitcode["error"].is_null()) return fmt::print("Bitcode for Triton: {}\n", text_of(bitcode["error"]));
  fmt::print("Bitcode for Triton: LLVM {}, for {}, in {}\n", bitcode["llvm"].get<int>(),
             base::join(bitcode["targets"].get<std::vector<std::string>>(), ", "), text_of(bitcode["folder"]));
}

void print_report(const Json& report) {
  fmt::print("anyccl {}\n", text_of(report["version"]));
  const Json& cpu = report["cpu"];
  fmt::print("CPU: {}\n", cpu["error"].is_null() ? text_of(cpu["kernels"]) + " kernels" : text_of(cpu["error"]));
  for (const Json& table : report["shm"]["tables"]) {
    fmt::print("  tuning table {}{}\n", text_of(table["path"]),
               table["error"].is_null() ? "" : ": correct or delete it: " + text_of(table["error"]));
  }
  const Json& launcher = report["launcher"];
  if (!launcher["error"].is_null()) {
    fmt::print("Launcher: {}\n", text_of(launcher["error"]));
  } else if (launcher["name"].is_null()) {
    fmt::print("Launcher: none, so a communicator has one rank\n");
  } else {
    fmt::print("Launcher: {}, rank {} of {}\n", text_of(launcher["name"]), launcher["rank"].get<int>(),
               launcher["size"].get<int>());
  }
  const Json& mpi = report["mpi"];
  fmt::print("MPI: {}\n", mpi["error"].is_null() ? text_of(mpi["version"]) + ", through " + text_of(mpi["module"])
                                                 : text_of(mpi["error"]));
  fmt::print("{}", doctor::describe_gpus(report));
  print_bitcode(report["bitcode"]);
  for (const Json& test : report["self_tests"]) {
    fmt::print("Self-test, all-reduce on {} x {}: {}\n", test["ranks"].get<int>(), text_of(test["device"]),
               test["error"].is_null() ? "passed" : "FAILED: " + text_of(test["error"]));
  }
}

int examine(bool as_json, bool skip_self_test) {
  Json report = doctor::machine_facts();
  report["bitcode"] = bitcode_report();
  report["self_tests"] = skip_self_test ? Json::array() : self_tests(report);
  if (as_json) {
    print_json(report);
  } else {
    print_report(report);
  }
  const auto& tests = report["self_tests"];
  const bool passed = std::all_of(tests.begin(), tests.end(), [](const Json& test) { return test["error"].is_null(); });
  return passed && !doctor::lacks_code(report) ? kSuccess : kFailure;
}

}  // namespace

Command doctor_command() {
  struct Arguments {
    bool full = false;
    doctor::FullRun run;
    bool skip_self_test = false;
  };
  const auto given = std::make_shared<Arguments>();
  return {
      .name = "doctor",
      .summary = "Show the GPUs and libraries that were found, why others were not, and whether they work",
      .example = "ANYCCL_NCCL_LIBRARY=build/lib/libnccl.so.2 anyccl doctor",
      .flags = {{"--json", "", "Print JSON", &given->run.json},
                {"--no-self-test", "", "Do not run an all-reduce on each kind of device", &given->skip_self_test},
                {"--full", "",
                 "Test all GPUs, their links and both GPU back ends, in under five minutes, and write a report",
                 &given->full},
                {"--report", "FILE", "With --full: where to write the report (anyccl-doctor.txt, or .json)",
                 &given->run.report_file},
                {"--only", "STAGE",
                 "With --full: run only links, collectives, stress, killed-rank or speed; repeatable",
                 &given->run.only},
                {"--quick", "", "With --full: use only a few small messages", &given->run.quick},
                {"--deadline-factor", "X", "With --full: multiply every deadline, for a slow or busy machine (1)",
                 &given->run.deadline_factor}},
      .run =
          [given](const Invocation&) {
            const doctor::FullRun& run = given->run;
            if (given->full && given->skip_self_test) throw UsageError("--full and --no-self-test exclude each other");
            if (given->full) return doctor::run_full(run);
            if (!run.report_file.empty() || !run.only.empty() || run.quick || run.deadline_factor != 1)
              throw UsageError("--report, --only, --quick and --deadline-factor need --full");
            return examine(run.json, given->skip_self_test);
          },
  };
}

}  // namespace anyccl::cli
