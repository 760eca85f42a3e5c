#include "cli/doctor/report.hpp"

#include <fmt/core.h>

#include <bit>
#include <cstddef>
#include <map>
#include <utility>
#include <vector>

#include "base/text.hpp"
#include "cli/doctor/machine.hpp"

namespace anyccl::cli::doctor {
namespace {

std::string describe_host(const Json& report) {
  std::string text = "Host:\n";
  for (const auto& [name, value] : report["host"].items()) {
    if (value.is_null() || (value.is_string() && text_of(value).empty())) continue;
    text +=
        fmt::format("  {}: {}\n", base::replace_all(name, "_", " "), value.is_string() ? text_of(value) : value.dump());
  }
  text += report["settings"].empty() ? "Settings: none\n" : "Settings:\n";
  for (const Json& setting : report["settings"]) {
    text += fmt::format("  {}={}\n", text_of(setting["name"]),
                        setting["value"].is_null() ? "(hidden)" : text_of(setting["value"]));
  }
  return text;
}

std::string describe_pairs(const Json& pairs, size_t gpus) {
  std::map<std::pair<size_t, size_t>, std::string> cells;
  for (const Json& pair : pairs) {
    const auto [first, second] = pair["gpus"].get<std::pair<size_t, size_t>>();
    cells[{first, second}] = cells[{second, first}] =
        pair["gb_per_s"].is_null() ? "FAILED" : fmt::format("{:.1f}", pair["gb_per_s"].get<double>());
  }
  return "  GB/s in each direction, in an all-gather of two GPUs:\n" + gpu_matrix(gpus, [&](size_t from, size_t to) {
           return cells.try_emplace({from, to}, "untested").first->second;
         });
}

// The JSON has every power of two and several reductions. This has every fourth power, and sums of float32.
std::string describe_times(const Json& results) {
  constexpr const char* kRow = "  {:<15} {:<10} {:>10} {:>10} {:>10} {:>16}\n";
  std::string text = fmt::format("  Microseconds for each call, beside {}:\n", text_of(results["library"]));
  text += fmt::format(kRow, "collective", "buffers", "bytes", "direct", "vendor", "vendor / direct");
  for (const Json& row : results["times"]) {
    const size_t bytes = row["bytes"];
    if (std::countr_zero(bytes) % 4 != 2) continue;
    if (row["elements"] != (text_of(row["collective"]).find("reduce") != std::string::npos ? "float32_sum" : "other"))
      continue;
    const double direct = row["direct_us"];
    const double vendor = row["vendor_us"];
    text += fmt::format(kRow, text_of(row["collective"]), text_of(row["buffers"]), bytes, fmt::format("{:.1f}", direct),
                        fmt::format("{:.1f}", vendor), fmt::format("{:.2f}", vendor / direct));
  }
  return text;
}

// A stage that has failed may have only some of its results.
std::string describe_results(const Json& stage) {
  const Json& results = stage["results"];
  const auto names = [&](const char* key) { return base::join(results[key].get<std::vector<std::string>>(), ", "); };
  std::string text;
  if (results.contains("pairs")) text += describe_pairs(results["pairs"], stage["gpus"]);
  if (results.contains("calls")) {
    text += fmt::format("  Checked {} calls of {}, with {} pairs of type and operator.\n", results["calls"].dump(),
                        names("collectives"), results["types_and_operators"].dump());
    if (!results["unsupported"].empty()) text += fmt::format("  The back end lacks {}.\n", names("unsupported"));
  }
  for (const Json& protocol : results.value("protocols", Json::array()))
    text += fmt::format("  Checked {} {} calls.\n", protocol["calls"].dump(), text_of(protocol["name"]));
  if (results.contains("message")) text += fmt::format("  Rank 0 was told: {}\n", text_of(results["message"]));
  if (results.contains("seconds_to_name"))
    text += fmt::format("  All ranks had their error after {:.3f} s.\n", results["seconds_to_name"].get<double>());
  if (results.contains("survivors")) {
    text += fmt::format("  Shrinking to {} took {:.2f} s.\n", results["survivors"].dump(),
                        results["seconds_to_shrink"].get<double>());
  }
  if (results.contains("times")) text += describe_times(results);
  return text;
}

std::string describe_stage(const Json& stage) {
  if (!stage["reason"].is_null()) {
    return fmt::format("{}: {}: {}\n", stage_title(stage), stage["status"] == "skipped" ? "SKIPPED" : "not applicable",
                       text_of(stage["reason"]));
  }
  std::string text = fmt::format("{}: {} in {:.1f} s\n", stage_title(stage),
                                 stage["status"] == "failed" ? "FAILED" : "passed", stage["seconds"].get<double>());
  for (const Json& problem : stage["problems"]) text += fmt::format("  {}\n", text_of(problem));
  text += describe_results(stage);
  for (const Json& line : stage["log"]) text += fmt::format("  | {}\n", text_of(line));
  return text;
}

}  // namespace

std::string stage_title(const Json& stage) {
  std::string name = text_of(stage["name"]);
  if (stage["device"].is_null()) return name;
  const int gpus = stage["gpus"];
  const std::string where = fmt::format("{} {} GPU{}", gpus, text_of(stage["device"]), gpus == 1 ? "" : "s");
  if (name == "links") return "links of " + where;
  return fmt::format("{}{}, {} {} on {}", name, name == "speed" ? "" : " on " + text_of(stage["backend"]),
                     stage["ranks"].dump(), stage["threads"] == true ? "threads" : "processes", where);
}

std::string report_text(const Json& report) {
  std::string text = fmt::format(
      "anyccl doctor report, format {}\nanyccl {}, {}, {:.0f} s{}\nVerdict: {}\n\n", report["format_version"].dump(),
      text_of(report["version"]), text_of(report["started"]), report["seconds"].get<double>(),
      report["quick"] == true ? ", with --quick" : "", text_of(report["verdict"]) + ". " + text_of(report["summary"]));
  text += describe_host(report);
  if (!report["machine"].is_null()) text += describe_gpus(report["machine"]);
  for (const Json& stage : report["stages"]) text += "\n" + describe_stage(stage);
  return text;
}

}  // namespace anyccl::cli::doctor
