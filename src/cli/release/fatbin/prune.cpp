#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "cli/json_output.hpp"
#include "cli/release/fatbin/commands.hpp"
#include "cli/release/progress.hpp"
#include "release/fatbin/pruned_copy.hpp"
#include "release/fatbin/survey.hpp"

namespace anyccl::cli {
namespace {

using namespace release::fatbin;

struct FatbinPruneArguments {
  Names paths;
  GpuArguments gpus;
  std::string output;
  bool json = false;
};

std::string why_left(const Leftover& left) {
  switch (left.reason) {
    case Leftover::Reason::embedded:
      return "of other GPUs' code that is embedded in " + section_text(left.detail);
    case Leftover::Reason::other_gpus:
      return "of code in a file that is for other GPUs";
    case Leftover::Reason::indivisible:
      return "of other GPUs' code that is stored together with what is kept";
    case Leftover::Reason::zeros:
      return "of zeros that cannot be cut out";
    default:
      return "that cannot be read (" + left.detail + ")";
  }
}

uint64_t bytes_left(const PruneReport& report) {
  uint64_t total = 0;
  for (const PrunedFile& file : report.files) {
    for (const Leftover& left : file.left) total += left.bytes;
  }
  return total;
}

Json pruning_json(const PruneReport& report) {
  Json files = Json::array();
  for (const PrunedFile& file : report.files) {
    Json left = Json::array();
    for (const auto& [reason, bytes, detail] : file.left)
      left.push_back({{"reason", name_of(reason)}, {"bytes", bytes}, {"detail", detail}});
    files.push_back(
        {{"path", file.path}, {"bytes_before", file.bytes_before}, {"bytes", file.bytes_after}, {"left", left}});
  }
  return {{"output", report.output},
          {"bytes_before", report.bytes_before},
          {"bytes", report.bytes_after},
          {"bytes_left", bytes_left(report)},
          {"files", files}};
}

void print_pruning(const PruneReport& report, bool names_files) {
  const auto print_sizes = [](const std::string& path, uint64_t before, uint64_t after) {
    print_line(fmt::format("{}: {}, from {}", path, size_text(after), size_text(before)));
  };
  for (const PrunedFile& file : report.files) {
    if (!names_files) {
      print_sizes(report.output, file.bytes_before, file.bytes_after);
    } else if (file.bytes_after != file.bytes_before || !file.left.empty()) {
      print_sizes(file.path, file.bytes_before, file.bytes_after);
    }
    for (const Leftover& left : file.left)
      print_line(base::concat("  left ", size_text(left.bytes), " ", why_left(left)));
  }
  if (!names_files) return;
  print_sizes(report.output, report.bytes_before, report.bytes_after);
  const uint64_t saved = report.bytes_before - std::min(report.bytes_after, report.bytes_before);
  fmt::print("Saved {} ({:.0f}%), and had to leave {}.\n", size_text(saved),
             100 * static_cast<double>(saved) / static_cast<double>(report.bytes_before),
             size_text(bytes_left(report)));
}

int prune_gpu_code(const FatbinPruneArguments& given) {
  if (given.paths.size() != 1) throw UsageError("prune takes one file, wheel or folder");
  if (given.output.empty()) throw UsageError("--output is empty");
  const std::vector<GpuFamily> families = given.gpus.families();
  const PruneReport report = [&] {
    ProgressDisplay progress;
    return write_pruned_copy(given.paths[0], given.output, families, release::Inputs(given.gpus.inputs()), progress);
  }();
  const std::vector<Gpu> gpus = gpus_of(families);
  for (size_t i = 0; i < gpus.size(); ++i) {
    const Coverage& had = report.coverage[i];
    if (had.missing() != 0)
      print_warning(fmt::format("{} of {} units had no code for {}", had.missing(), had.units, gpus[i].name()));
  }
  given.json ? print_json(pruning_json(report)) : print_pruning(report, has_many_files(given.paths[0]));
  return kSuccess;
}

}  // namespace

Command fatbin_prune_command() {
  const auto given = std::make_shared<FatbinPruneArguments>();
  return {
      .name = "fatbin prune",
      .summary = "Copy a binary, a wheel or a folder with only the GPU code that some GPUs need",
      .example = "anyccl fatbin prune libnccl.so.2 --keep sm_90 -o small/libnccl.so.2",
      .flags = {{"file", "PATH", "A library, executable, object, static archive, wheel or folder", &given->paths, true},
                {"--keep", "ARCH", "A GPU or a family, such as sm_90, gfx942:xnack- or gfx110X-all; may be repeated",
                 &given->gpus.names, true},
                {"-o,--output", "PATH", "The copy", &given->output, true},
                given->gpus.table_flag(),
                {"--json", "", "Print JSON", &given->json}},
      .run = with_arguments(given, prune_gpu_code)};
}

}  // namespace anyccl::cli
