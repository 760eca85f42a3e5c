#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <memory>
#include <set>

#include "cli/json_output.hpp"
#include "cli/release/commands.hpp"
#include "cli/release_tools.hpp"
#include "release/fatbin/compare/shards.hpp"
#include "release/fatbin/databases.hpp"
#include "release/fatbin/prune.hpp"
#include "release/fatbin/split.hpp"
#include "release/files/mapped_file.hpp"

namespace anyccl::cli {
namespace {

using namespace release::fatbin;
using base::printable;

struct FatbinArguments {
  std::vector<std::string> paths;
  std::vector<std::string> gpus;
  std::vector<std::string> databases;
  std::string folder;
  std::string output;
  std::string group;
  std::string compression = "zstd";
  bool json = false;
};

Names nonempty_list(const Names& given) {
  Names items = items_of(given);
  if (items.empty() && !given.empty()) throw UsageError("a list on the command line is empty");
  return items;
}

std::vector<Gpu> gpus_named(const Names& names) {
  const Names items = nonempty_list(names);
  return as_usage([&] { return std::vector<Gpu>(items.begin(), items.end()); });
}

Json summarise(const Inventory& inventory) {
  using Key = std::pair<std::string, std::pair<bool, CodeKind>>;
  using Total = std::pair<size_t, uint64_t>;
  std::map<Key, Total> totals;
  size_t units = 0;
  size_t compressed = 0;
  for (const Inventory::Part& part : inventory.parts) {
    for (const Unit& unit : part.units) {
      ++units;
      compressed += static_cast<size_t>(unit.format == UnitFormat::compressed_bundle);
      for (const Code& code : unit.codes) {
        auto& [count, bytes] = totals[{code.architecture, {unit.role == Unit::Role::link_input, code.kind}}];
        ++count;
        bytes += code.size;
      }
    }
  }
  Json summary = {{"format", inventory.format},
                  {"units", units},
                  {"compressed_units", compressed},
                  {"split", inventory.is_split},
                  {"code", Json::array()}};
  // Sort by version order, so that sm_90 comes before sm_100.
  std::vector<std::pair<Key, Total>> rows(totals.begin(), totals.end());
  std::ranges::stable_sort(
      rows, [](const auto& a, const auto& b) { return strverscmp(a.first.first.c_str(), b.first.first.c_str()) < 0; });
  for (const auto& [key, total] : rows) {
    summary["code"].push_back({{"architecture", key.first},
                               {"kind", name_of(key.second.second)},
                               {"link_input", key.second.first},
                               {"objects", total.first},
                               {"bytes", total.second}});
  }
  return summary;
}

void print_listing(const Json& file) {
  const auto text = [](const Json& value) { return printable(value.get<std::string>()); };
  fmt::print("{}: {}, ", text(file["path"]), size_text(file["bytes"]));
  if (file["code"].empty()) {
    fmt::print("{}\n", file["split"] == true ? "its GPU code has been split off into .kpack files" : "no GPU code");
  } else {
    fmt::print("{} {} of GPU code{}\n", file["units"].get<size_t>(), file["units"] == 1 ? "unit" : "units",
               file["compressed_units"] != 0 ? " (sizes are those after expanding)" : "");
    fmt::print("  {:<24}{:<20}{:>8}{:>12}\n", "architecture", "kind", "objects", "size");
  }
  for (const Json& code : file["code"]) {
    fmt::print("  {:<24}{:<20}{:>8}{:>12}\n", text(code["architecture"]),
               text(code["kind"]) + (code["link_input"] == true ? ", link input" : ""), code["objects"].get<size_t>(),
               size_text(code["bytes"]));
  }
  for (const Json& need : file["required"]) {
    const char* answer = need["runs"].is_null() ? "cannot tell from this file"
                         : need["runs"] == true ? "can run it"
                                                : "CANNOT run it";
    fmt::print("  {}: {} (code in {} of the {} units that it needs)\n", text(need["architecture"]), answer,
               need["covered"].get<size_t>(), need["units"].get<size_t>());
  }
}

int list(const FatbinArguments& given) {
  const std::vector<Gpu> gpus = gpus_named(given.gpus);
  Json files = Json::array();
  bool unmet = false;
  bool unknown = false;
  for (const std::string& path : given.paths) {
    const release::MappedFile file(path);
    const Inventory inventory = release::with_context(path, [&] { return take_inventory(file.bytes(), &file); });
    Json& entry = files.emplace_back(Json{{"path", path}, {"bytes", file.bytes().size()}});
    entry.update(summarise(inventory));
    entry["required"] = Json::array();
    for (const Gpu& gpu : gpus) {
      const Coverage coverage = coverage_of(inventory, gpu);
      const bool elsewhere = inventory.is_split && coverage.covered == 0;
      unknown |= elsewhere;
      unmet |= !elsewhere && !coverage.is_complete();
      entry["required"].push_back({{"architecture", gpu.name()},
                                   {"runs", elsewhere ? Json() : Json(coverage.is_complete())},
                                   {"units", coverage.units - coverage.optional},
                                   {"covered", coverage.covered}});
    }
    if (!given.json) print_listing(entry);
  }
  if (given.json) print_json(Json{{"files", files}});
  return unmet ? kFailure : unknown ? kUndecided : kSuccess;
}

int prune(const FatbinArguments& given) {
  if (given.paths.size() != 1) throw UsageError("prune takes one file");
  const std::vector<Gpu> gpus = gpus_named(given.gpus);
  const PruneReport report = prune_file(given.paths[0], given.output, gpus);
  for (size_t i = 0; i < gpus.size(); ++i) {
    const Coverage& had = report.coverage[i];
    if (had.missing() != 0)
      print_warning(fmt::format("{} of {} units had no code for {}", had.missing(), had.units, gpus[i].name()));
  }
  if (given.json) {
    print_json(Json{{"output", given.output}, {"bytes_before", report.bytes_before}, {"bytes", report.bytes_after}});
  } else {
    fmt::print("{}: {}, from {}\n", printable(given.output), size_text(report.bytes_after),
               size_text(report.bytes_before));
  }
  return kSuccess;
}

int split(const FatbinArguments& given) {
  if (given.folder.empty()) throw UsageError("split needs an artifact's folder");
  if (given.compression != "zstd" && given.compression != "none")
    throw UsageError("--compression takes zstd or none, not " + given.compression);
  SplitRequest request{given.folder,
                       given.output,
                       given.group,
                       nonempty_list(given.databases),
                       nonempty_list(given.gpus),
                       given.compression == "zstd" ? KpackScheme::zstd : KpackScheme::none};
  for (const std::string& name : request.databases) {
    if (std::ranges::count(database_names(), name) == 0)
      throw UsageError(
          fmt::format("there is no database named '{}'; expected {}", name, base::join(database_names(), ", ")));
  }
  const SplitReport report = split_artifact(request);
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
      {.name = "fatbin list",
       .summary = "Show the GPU code in libraries, executables, objects, static archives and .kpack files",
       .example = "anyccl fatbin list libnccl.so.2 --require sm_90",
       .flags = {{"files", "FILE", "The files", &given->paths, true},
                 {"--require", "ARCH", "Exit with 1 unless this GPU can run all of each file; may be repeated",
                  &given->gpus},
                 json},
       .run = with_arguments(given, list)},
      {.name = "fatbin prune",
       .summary = "Copy a file with only the GPU code that some GPUs need",
       .example = "anyccl fatbin prune libnccl.so.2 --keep sm_90 -o small/libnccl.so.2",
       .flags = {{"file", "FILE", "A library, executable, object or static archive", &given->paths, true},
                 {"--keep", "ARCH", "A GPU, such as sm_90 or gfx942:xnack-; may be repeated", &given->gpus, true},
                 {"-o,--output", "FILE", "The copy", &given->output, true},
                 json},
       .run = with_arguments(given, prune)},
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
                  "Keep only the code with these names; name generic code, such as gfx11-generic, too", &given->gpus},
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

std::optional<std::vector<std::string>> architectures_instead_of(const std::string& library,
                                                                 const std::string& architecture) try {
  const release::MappedFile file(library);
  const Inventory inventory = take_inventory(file.bytes(), &file);
  const bool is_family = architecture.ends_with('x');
  for (const char digit :
       is_family ? std::string_view("0123456789abcdef") : std::string_view(&architecture.back(), 1)) {
    const Coverage coverage = coverage_of(inventory, Gpu(architecture.substr(0, architecture.size() - 1) + digit));
    if (coverage.covered != 0 || coverage.units == 0) return std::nullopt;
  }
  std::vector<std::string> others;
  const Json summary = summarise(inventory);
  for (const Json& code : summary["code"]) {
    const auto name = code["architecture"].get<std::string>();
    if (others.empty() || others.back() != name) others.push_back(name);
  }
  return others;
} catch (const std::runtime_error&) {
  return std::nullopt;
}

}  // namespace anyccl::cli
