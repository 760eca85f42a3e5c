#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "cli/json_output.hpp"
#include "cli/release/commands.hpp"
#include "cli/release/fatbin/commands.hpp"
#include "release/fatbin/compare/shards.hpp"
#include "release/fatbin/databases.hpp"
#include "release/fatbin/split.hpp"

namespace anyccl::cli {
namespace {

using namespace release::fatbin;
using base::printable;

struct FatbinArguments {
  std::vector<std::string> paths;
  GpuArguments gpus;
  std::vector<std::string> databases;
  std::string folder;
  std::string output;
  std::string group;
  std::string compression = "zstd";
  bool json = false;
};

int split(const FatbinArguments& given) {
  if (given.folder.empty()) throw UsageError("split needs an artifact's folder");
  if (given.compression != "zstd" && given.compression != "none")
    throw UsageError("--compression takes zstd or none, not " + given.compression);
  const SplitRequest request{given.folder,         given.output,
                             given.group,          nonempty_list(given.databases),
                             given.gpus.targets(), given.compression == "zstd" ? KpackScheme::zstd : KpackScheme::none};
  for (const std::string& name : request.databases) {
    if (std::ranges::count(database_names(), name) == 0)
      throw UsageError(
          fmt::format("there is no database named '{}'; expected {}", name, base::join(database_names(), ", ")));
  }
  const SplitReport report = split_artifact(request, given.gpus.inputs());
  if (!report.absent_targets.empty())
    print_warning(given.folder + " has no code for " + base::join(report.absent_targets, " or "));
  Json artifacts = Json::array();
  for (const auto& [path, architecture, code_objects, files] : report.artifacts) {
    artifacts.push_back(
        {{"path", path}, {"architecture", architecture}, {"code_objects", code_objects}, {"files", files}});
    if (!given.json) fmt::print("{}: {} code objects, {} files\n", printable(path), code_objects, files);
  }
  if (given.json) {
    print_json(Json{{"artifacts", artifacts}, {"binaries", report.binaries}});
  } else {
    fmt::print("Binaries split and checked: {}\n", report.binaries);
  }
  return kSuccess;
}

void print_differences(const std::vector<Difference>& differences) {
  constexpr size_t kMostLines = 30;
  for (const Difference& item : std::span(differences).first(std::min(differences.size(), kMostLines))) {
    const std::string where = item.kind == "file" ? (item.file.empty() ? "the input" : item.file) + " "
                                                  : item.file + (item.file.empty() ? "" : ": ");
    print_line("  " + where + describe(item));
  }
  if (differences.size() > kMostLines)
    fmt::print("  and {} more, which --json lists\n", differences.size() - kMostLines);
}

int compare(const FatbinArguments& given) {
  if (given.paths.size() != 2) throw UsageError("compare takes two binaries, folders or archives");
  const HostCodeComparison result = compare_builds(given.paths[0], given.paths[1]);
  const auto verdict = static_cast<size_t>(result.verdict());
  const auto as_json = [](const std::vector<Difference>& differences) {
    Json list = Json::array();
    for (const auto& [kind, name, detail, file] : differences)
      list.push_back({{"file", file}, {"kind", kind}, {"name", name}, {"detail", detail}});
    return list;
  };
  if (given.json) {
    print_json(Json{{"verdict", std::array{"same", "undecided", "different"}[verdict]},
                    {"binaries", result.binaries},
                    {"differences", as_json(result.differences)},
                    {"doubts", as_json(result.doubts)}});
  } else {
    if (result.verdict() == HostCodeComparison::Verdict::same) fmt::print("The host code is the same.\n");
    if (!result.differences.empty()) fmt::print("The host code differs:\n");
    print_differences(result.differences);
    if (!result.doubts.empty()) fmt::print("It cannot be decided whether this matters:\n");
    print_differences(result.doubts);
  }
  return std::array{kSuccess, kUndecided, kFailure}[verdict];
}

}  // namespace

Commands fatbin_commands() {
  const auto given = std::make_shared<FatbinArguments>();
  const Flag json{"--json", "", "Print JSON", &given->json};
  return {
      {.name = "fatbin",
       .summary = "List, prune, split and compare binaries that hold GPU code",
       .example = "anyccl fatbin list libnccl.so.2",
       .flags = {},
       .run = nullptr},
      fatbin_list_command(),
      fatbin_prune_command(),
      {.name = "fatbin split",
       .summary = "Split an artifact into a generic one and one for each AMD architecture, in kpack's format",
       .example = "anyccl fatbin split artifacts/rccl_lib_gfx94X-dcgpu -o split",
       .flags = {{"folder,--artifact-dir", "DIR", "The artifact, with its artifact_manifest.txt", &given->folder},
                 {"-o,--output-dir", "DIR", "Where the new artifacts go", &given->output, true},
                 {"--artifact-prefix", "NAME_COMPONENT", "How their names begin (default: as the artifact's)",
                  &given->group},
                 {"--split-databases", "NAME...",
                  "Move these libraries' kernel files too: " + base::join(database_names(), ", "), &given->databases},
                 {"--gpu-targets", "ARCH...",
                  "Keep only these targets' or families' code; name generic code, such as gfx11-generic, too",
                  &given->gpus.names},
                 given->gpus.table_flag(),
                 {"--compression", "HOW", "zstd (default) or none", &given->compression},
                 json},
       .run = with_arguments(given, split)},
      {.name = "fatbin compare",
       .summary = "Tell whether two builds have the same host code: exit 0 if so, 1 if not, 3 if undecided",
       .example = "anyccl fatbin compare gfx942/librccl.so gfx1100/librccl.so",
       .flags = {{"paths", "A B", "Two binaries; or two folders or archives", &given->paths, true}, json},
       .run = with_arguments(given, compare)},
  };
}

}  // namespace anyccl::cli
