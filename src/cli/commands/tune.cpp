#include <fmt/format.h>

#include <algorithm>
#include <future>
#include <memory>

#include "anyccl/anyccl.hpp"
#include "base/text.hpp"
#include "cli/bench/plan.hpp"
#include "cli/commands/commands.hpp"
#include "cli/json_output.hpp"

namespace anyccl::cli {
namespace {

struct TuneArguments {
  int ranks = 0;
  std::string device = "gpu";
  std::string max_bytes = "64M";
  bool json = false;
};

int count_gpus(const std::string& device) {
  const char* report = anyccl_machine_report();
  if (report == nullptr) throw std::runtime_error(anyccl_last_error());
  const Json drivers = Json::parse(report)["drivers"];
  for (const char* name : {"cuda", "hip"}) {
    if ((device == "gpu" || device.starts_with(name)) && drivers[name].contains("gpus"))
      return static_cast<int>(drivers[name]["gpus"].size());
  }
  return 1;  // Creating the communicator will say what is wrong.
}

// Returns the report as JSON. Under a launcher, it is empty on every rank but the first.
std::string measure(const TuneArguments& given) {
  const size_t max_bytes = bench::parse_size("--max-bytes", given.max_bytes);
  Options options;
  options.device = given.device.c_str();
  options.backend = "hybrid";
  int process = 0;
  int launched = 0;
  check(anyccl_launcher_place(&process, &launched, nullptr, nullptr));
  if (given.ranks < 0 || (launched != 0 && given.ranks != 0 && given.ranks != launched))
    throw UsageError(launched != 0
                         ? fmt::format("--ranks is {}, but the launcher has started {}", given.ranks, launched)
                         : "--ranks must be 1 or more");
  if (process == 0) fmt::print(stderr, "Timing direct beside vendor; this takes up to a minute.\n");
  if (launched != 0) {
    const std::string report = Communicator(options).tune(max_bytes);
    return process == 0 ? report : "";
  }
  LocalRanks comms(given.ranks != 0 ? given.ranks : std::min(count_gpus(given.device), 8), options);
  std::vector<std::future<std::string>> reports;
  for (Communicator& comm : comms)
    reports.push_back(std::async(std::launch::async, [&comm, max_bytes] { return comm.tune(max_bytes); }));
  return reports[0].get();
}

void print_table(const Json& report) {
  fmt::print("# {} ranks on {} x {}, {}\n", report["ranks"].get<int>(), report["gpus"].get<int>(),
             base::printable(report["gpu"].get<std::string>()), base::printable(report["library"].get<std::string>()));
  constexpr const char* kRow = "{:<15} {:<10} {:<11} {:>11} {:>11} {:>11}  {}\n";
  fmt::print(kRow, "collective", "buffers", "elements", "bytes", "direct us", "vendor us", "choice");
  for (const Json& row : report["results"]) {
    fmt::print(kRow, row["collective"].get<std::string>(), row["buffers"].get<std::string>(),
               row["elements"].get<std::string>(), row["bytes"].get<size_t>(),
               fmt::format("{:.1f}", row["direct_us"].get<double>()),
               fmt::format("{:.1f}", row["vendor_us"].get<double>()), row["choice"].get<std::string>());
  }
  const std::string settings = report["settings"];
  fmt::print("Settings of direct: {}\n", settings.empty() ? "the defaults" : settings);
  fmt::print("Stored in {}. Communicators like this one will follow it.\n",
             base::printable(report["table"].get<std::string>()));
}

int run_tune(const TuneArguments& given) {
  const std::string report = measure(given);
  if (report.empty()) return kSuccess;
  if (given.json) {
    print_json(Json::parse(report));
  } else {
    print_table(Json::parse(report));
  }
  return kSuccess;
}

}  // namespace

Command tune_command() {
  const auto given = std::make_shared<TuneArguments>();
  return {
      .name = "tune",
      .summary = "Measure where anyccl's own GPU kernels beat NCCL or RCCL on this machine, and use them there",
      .example = "anyccl tune --ranks 8",
      .flags = {{"--ranks", "N", "The size of communicator to measure, unless a launcher gives it (all GPUs)",
                 &given->ranks},
                {"--device", "NAME", "gpu, cuda or hip (gpu)", &given->device},
                {"--max-bytes", "SIZE", "The largest message to time (64M)", &given->max_bytes},
                {"--json", "", "Print JSON", &given->json}},
      .run = [given](const Invocation&) { return run_tune(*given); },
  };
}

}  // namespace anyccl::cli
