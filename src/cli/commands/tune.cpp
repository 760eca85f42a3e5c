#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <future>
#include <memory>

#include "anyccl/anyccl.hpp"
#include "base/text.hpp"
#include "cli/bench/plan.hpp"
#include "cli/commands/commands.hpp"
#include "cli/job/job.hpp"
#include "cli/json_output.hpp"

namespace anyccl::cli {
namespace {

struct TuneArguments {
  int ranks = 0;
  std::string device = "gpu";
  std::string max_bytes = "64M";
  bool json = false;

  bool on_cpu() const { return base::lower_case(base::trim(device)) == "cpu"; }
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
std::string measure(const TuneArguments& given, size_t max_bytes, int process, int launched) {
  Options options;
  options.device = given.device.c_str();
  options.backend = given.on_cpu() ? "shm" : "hybrid";
  if (process == 0) {
    fmt::print(stderr, "Timing {}; this takes up to a minute.\n",
               given.on_cpu() ? "the settings of shm" : "direct beside vendor");
  }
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

void print_cpu_table(const Json& report) {
  fmt::print("# {} ranks on {}\n", report["ranks"].get<int>(), base::printable(report["cpu"].get<std::string>()));
  constexpr const char* kRow = "{:<23} {:<11} {:>9} {:>8} {:>9} {:>8} {:>9}\n";
  fmt::print(kRow, "setting", "collective", "bytes", "value", "us", "value", "us");
  const Json& results = report["results"];
  for (size_t i = 0; i + 1 < results.size(); i += 2) {
    const Json& first = results[i];
    const Json& second = results[i + 1];
    fmt::print(kRow, first["setting"].get<std::string>(), first["collective"].get<std::string>(),
               first["bytes"].get<size_t>(), first["value"].get<std::string>(),
               fmt::format("{:.1f}", first["time_us"].get<double>()), second["value"].get<std::string>(),
               fmt::format("{:.1f}", second["time_us"].get<double>()));
  }
}

void print_gpu_table(const Json& report) {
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
}

void print_report(const TuneArguments& given, const Json& report) {
  if (given.json) return print_json(report);
  given.on_cpu() ? print_cpu_table(report) : print_gpu_table(report);
  const std::string settings = report["settings"];
  fmt::print("Settings of {}: {}\n", given.on_cpu() ? "shm" : "direct", settings.empty() ? "the defaults" : settings);
  fmt::print("Stored in {}. Communicators like this one will follow it.\n",
             base::printable(report["table"].get<std::string>()));
}

int run_tune(const TuneArguments& given, const Invocation& invocation) {
  const size_t max_bytes = bench::parse_size("--max-bytes", given.max_bytes);
  int process = 0;
  int launched = 0;
  check(anyccl_launcher_place(&process, &launched, nullptr, nullptr));
  if (given.ranks < 0) throw UsageError("--ranks must be 1 or more");
  if (launched != 0 && given.ranks != 0 && given.ranks != launched)
    throw UsageError(fmt::format("--ranks is {}, but the launcher has started {}", given.ranks, launched));
  // Ranks that are threads read each other's buffers, and so would not use the settings that processes depend on.
  if (given.on_cpu() && launched == 0) {
    Job job{.ranks = given.ranks != 0 ? given.ranks : 2, .program = invocation.arguments, .names_failed_rank = false};
    job.program[0] = std::filesystem::read_symlink("/proc/self/exe");
    return run_job(job);
  }
  const std::string report = measure(given, max_bytes, process, launched);
  if (!report.empty()) print_report(given, Json::parse(report));
  return kSuccess;
}

}  // namespace

Command tune_command() {
  const auto given = std::make_shared<TuneArguments>();
  return {
      .name = "tune",
      .summary = "Measure and store where anyccl's GPU kernels beat NCCL or RCCL, or the best settings for CPUs",
      .example = "anyccl tune --ranks 8",
      .flags = {{"--ranks", "N",
                 "The size of communicator to measure, unless a launcher gives it (all GPUs, or 2 on CPUs)",
                 &given->ranks},
                {"--device", "NAME", "gpu, cuda, hip or cpu (gpu)", &given->device},
                {"--max-bytes", "SIZE", "The largest message to time (64M)", &given->max_bytes},
                {"--json", "", "Print JSON", &given->json}},
      .run = [given](const Invocation& invocation) { return run_tune(*given, invocation); },
  };
}

}  // namespace anyccl::cli
