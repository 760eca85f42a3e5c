#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <memory>
#include <set>

#include "cli/json_output.hpp"
#include "cli/release/fatbin/commands.hpp"
#include "cli/release_tools.hpp"
#include "release/fatbin/coverage.hpp"
#include "release/fatbin/survey.hpp"

namespace anyccl::cli {
namespace {

using namespace release::fatbin;
using base::printable;

struct FatbinListArguments {
  Names paths;
  GpuArguments gpus;
  bool strict = false;
  bool json = false;
};

// Version order puts sm_90 before sm_100.
struct InVersionOrder {
  bool operator()(const std::string& a, const std::string& b) const { return strverscmp(a.c_str(), b.c_str()) < 0; }
};

Json summarise_embedded(const Inventory& inventory) {
  struct Total {
    size_t units = 0;
    uint64_t bytes = 0;
    std::set<std::string, InVersionOrder> architectures;
  };
  std::map<std::string_view, Total> totals;
  for (const Inventory::Part& part : inventory.parts) {
    for (const Unit& unit : part.units) {
      if (!unit.is_embedded()) continue;
      Total& total = totals[unit.embedded_in];
      ++total.units;
      total.bytes += unit.bytes.size();
      for (const Code& code : unit.codes) total.architectures.insert(code.architecture);
    }
  }
  Json sections = Json::array();
  for (const auto& [section, total] : totals) {
    sections.push_back({{"section", section},
                        {"units", total.units},
                        {"bytes", total.bytes},
                        {"architectures", Names(total.architectures.begin(), total.architectures.end())}});
  }
  return sections;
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
  Json summary = {
      {"format", name_of(inventory.format)}, {"units", units},        {"compressed_units", compressed},
      {"split", inventory.is_split},         {"code", Json::array()}, {"embedded", summarise_embedded(inventory)}};
  std::vector<std::pair<Key, Total>> rows(totals.begin(), totals.end());
  std::ranges::stable_sort(rows, InVersionOrder(), [](const auto& row) { return row.first.first; });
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
    fmt::print("{} of GPU code{}\n", counted(file["units"], "unit"),
               file["compressed_units"] != 0 ? " (sizes are those after expanding)" : "");
    fmt::print("  {:<24}{:<20}{:>8}{:>12}\n", "architecture", "kind", "objects", "size");
  }
  for (const Json& code : file["code"]) {
    fmt::print("  {:<24}{:<20}{:>8}{:>12}\n", text(code["architecture"]),
               text(code["kind"]) + (code["link_input"] == true ? ", link input" : ""), code["objects"].get<size_t>(),
               size_text(code["bytes"]));
  }
  for (const Json& place : file["embedded"]) {
    fmt::print("  embedded in {}: {}, {}\n", printable(section_text(place["section"])), counted(place["units"], "unit"),
               size_text(place["bytes"]));
  }
}

const char* answer_for(CoverageVerdict verdict) {
  constexpr std::array kAnswers = {"can run it", "partly covered", "CANNOT run it", "cannot tell from this alone",
                                   "there is no GPU code to run"};
  return kAnswers[static_cast<size_t>(verdict)];
}

Json verdict_json(const Gpu& gpu, CoverageVerdict verdict) {
  const bool runs = verdict == CoverageVerdict::full || verdict == CoverageVerdict::partial;
  return {{"architecture", gpu.name()},
          {"runs", verdict == CoverageVerdict::unknown ? Json() : Json(runs)},
          {"coverage", name_of(verdict)}};
}

class FatbinLister {
 public:
  explicit FatbinLister(const FatbinListArguments& given) : given_(given), gpus_(gpus_of(given.gpus.families())) {}

  int run() && {
    for (const std::string& path : given_.paths) has_many_files(path) ? add_folder(path) : add_named_file(path);
    if (given_.json) print_json(Json{{"files", files_}, {"folders", folders_}, {"unreadable", unreadable_}});
    const auto has = [&](CoverageVerdict verdict) { return verdicts_.contains(verdict); };
    // A path that is named for its GPU code, but has none, is probably a build that has lost it.
    if (has(CoverageVerdict::none) || has(CoverageVerdict::no_gpu_code)) return kFailure;
    if (given_.strict && has(CoverageVerdict::partial)) return kFailure;
    return has(CoverageVerdict::unknown) ? kUndecided : kSuccess;
  }

 private:
  void add_file(const std::string& path, uint64_t bytes, const Inventory& inventory, bool is_named) {
    Json& entry = files_.emplace_back(Json{{"path", path}, {"bytes", bytes}});
    entry.update(summarise(inventory));
    entry["required"] = Json::array();
    if (!given_.json) print_listing(entry);
    for (const Gpu& gpu : gpus_) {
      const Coverage coverage = coverage_of(inventory, gpu);
      const CoverageVerdict verdict = verdict_of(inventory, gpu);
      if (is_named) verdicts_.insert(verdict);
      Json& need = entry["required"].emplace_back(verdict_json(gpu, verdict));
      need.update({{"units", coverage.needed()}, {"covered", coverage.covered}});
      if (given_.json) continue;
      const bool is_harmless = verdict == CoverageVerdict::none && !is_named && !inventory.is_fat_binary();
      const std::string counts =
          fmt::format(" (code in {} of {})", coverage.covered, counted(coverage.needed(), "unit"));
      fmt::print("  {}: {}{}\n", gpu.name(), is_harmless ? "it is for other GPUs" : answer_for(verdict),
                 coverage.needed() != 0 ? counts : "");
    }
  }

  void add_named_file(const std::string& path) {
    const release::MappedFile file(path);
    const Inventory inventory = release::with_context(path, [&] { return take_inventory_of_binary(file); });
    add_file(path, file.bytes().size(), inventory, true);
  }

  void add_folder(const std::string& path) {
    std::vector<FolderCoverage> coverages(gpus_.begin(), gpus_.end());
    const size_t before = files_.size();
    const auto found = [&](const std::string& file, uint64_t bytes, const Inventory& inventory) {
      add_file(file, bytes, inventory, false);
      for (FolderCoverage& coverage : coverages) coverage.add(inventory);
    };
    const auto unreadable = [&](const std::string& file, const std::string& why) {
      print_warning(base::concat(file, ": ", why));
      unreadable_.push_back({{"path", file}, {"error", why}});
      for (FolderCoverage& coverage : coverages) coverage.add_unreadable();
    };
    survey(path, {found, unreadable});
    const size_t files = files_.size() - before;
    Json& folder = folders_.emplace_back(Json{{"path", path}, {"files", files}, {"required", Json::array()}});
    if (!given_.json) print_line(base::concat(path, ": ", counted(files, "file"), " with GPU code"));
    for (const FolderCoverage& coverage : coverages) {
      verdicts_.insert(coverage.verdict());
      folder["required"].push_back(verdict_json(coverage.gpu(), coverage.verdict()));
      if (!given_.json) fmt::print("  {}: {}\n", coverage.gpu().name(), answer_for(coverage.verdict()));
    }
  }

  const FatbinListArguments& given_;
  std::vector<Gpu> gpus_;
  Json files_ = Json::array();
  Json folders_ = Json::array();
  Json unreadable_ = Json::array();
  std::set<CoverageVerdict> verdicts_;  // Those of the command line's paths.
};

int list_gpu_code(const FatbinListArguments& given) {
  if (given.strict && given.gpus.names.empty()) throw UsageError("--strict needs --require");
  return FatbinLister(given).run();
}

}  // namespace

Command fatbin_list_command() {
  const auto given = std::make_shared<FatbinListArguments>();
  return {.name = "fatbin list",
          .summary = "Show the GPU code in binaries, folders, wheels and archives",
          .example = "anyccl fatbin list libnccl.so.2 --require sm_90",
          .flags = {{"files", "PATH", "The files, folders, wheels or archives", &given->paths, true},
                    {"--require", "ARCH", "Exit with 1 if a binary has no code for this GPU or family; may be repeated",
                     &given->gpus.names},
                    {"--strict", "", "Also exit with 1 if only some units have such code", &given->strict},
                    given->gpus.table_flag(),
                    {"--json", "", "Print JSON", &given->json}},
          .run = with_arguments(given, list_gpu_code)};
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
