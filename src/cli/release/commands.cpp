#include "cli/release/commands.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/environment.hpp"
#include "base/files.hpp"
#include "base/hash.hpp"
#include "cli/release/json_report.hpp"
#include "cli/release_tools.hpp"
#include "release/topology/topology.hpp"

namespace anyccl::cli {

Commands release_commands() {
  Commands all = {
      {.name = "stage",
       .summary = "Plan and run a staged build for several GPU families",
       .example = "anyccl stage matrix --topology BUILD_TOPOLOGY.toml",
       .flags = {},
       .run = nullptr},
      {.name = "artifact",
       .summary = "Pack, unpack, push, fetch, copy and find a build's artifacts",
       .example = "anyccl artifact fetch --run-id 20792676051 --amdgpu-families gfx94X-dcgpu --flatten -o rocm",
       .flags = {},
       .run = nullptr},
      {.name = "snapshot",
       .summary = "Freeze a library's sources as stable and last-stable",
       .example = "anyccl snapshot create --stage stable --rotate --snapshots-root comms/rcclx/snapshots",
       .flags = {},
       .run = nullptr}};
  for (const auto some :
       {fatbin_commands, stage_args_commands, stage_description_commands, stage_job_commands, stage_build_commands,
        artifact_file_commands, artifact_push_commands, artifact_fetch_commands, artifact_info_commands,
        bisect_commands, snapshot_change_commands, snapshot_inspection_commands, artifact_manager_commands,
        configure_stage_commands, fileset_tool_commands, split_artifacts_commands})
    std::ranges::move(some(), std::back_inserter(all));
  Command& split = *std::ranges::find(all, "fatbin split", &Command::name);
  split.flags = split.flags + idle_flags_of_split_artifacts();
  return all;
}

Names items_of(const Names& given) {
  std::string all = base::join(given, ",");
  std::ranges::replace_if(
      all, [](char c) { return std::string_view("; \t\r\n").find(c) != std::string_view::npos; }, ',');
  Names items = base::split(all, ',');
  std::erase(items, "");
  return items;
}

std::string platform_named(const std::string& given) {
  std::string platform = base::lower_case(base::trim(given));
  if (!release::has(release::topology::kPlatforms, platform))
    throw UsageError("--platform takes linux or windows, not '" + given + "'");
  return platform;
}

std::string size_text(uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  return size < 1e3    ? fmt::format("{} B", bytes)
         : size < 1e6  ? fmt::format("{:.1f} kB", size / 1e3)
         : size < 1e10 ? fmt::format("{:.1f} MB", size / 1e6)
                       : fmt::format("{:.1f} GB", size / 1e9);
}

std::string counted(size_t count, const char* thing) { return base::concat(count, " ", thing, count == 1 ? "" : "s"); }

std::string column(const std::string& text, size_t width) {
  std::vector<size_t> starts;
  for (size_t i = 0; i < text.size(); ++i) {
    if ((text[i] & 0xc0) != 0x80) starts.push_back(i);
  }
  return starts.size() > width ? text.substr(0, starts[width - 3]) + "..."
                               : text + std::string(width - starts.size(), ' ');
}

void print_line(const std::string& text) { fmt::print("{}\n", base::printable(text)); }
void print_note(const std::string& text) { fmt::print(stderr, "{}\n", base::printable(text)); }
void print_warning(const std::string& text) { print_note("anyccl: warning: " + text); }

void print_verbatim(const std::string& text) {
  const auto has_command = [](const std::string& line) { return base::without_workflow_commands(line) != line; };
  struct stat output = {};
  const bool may_reach_runner =
      base::environment("GITHUB_ACTIONS") == "true" && fstat(STDOUT_FILENO, &output) == 0 && !S_ISREG(output.st_mode);
  if (!may_reach_runner || std::ranges::none_of(base::split(base::replace_all(text, "\r", "\n"), '\n'), has_command))
    return fmt::print("{}", text);
  fmt::print("::stop-commands::{0}\n{1}{2}::{0}::\n", "anyccl-" + base::hex(base::random_token()), text,
             text.ends_with('\n') ? "" : "\n");
}

void print_document(const std::string& text, bool json) {
  if (json) return print_json_report(Json::object({{"text", text}}));
  print_verbatim(text);
}

void set_github_outputs(const std::vector<std::pair<std::string, std::string>>& outputs) {
  const std::optional<std::string> path = base::environment("GITHUB_OUTPUT");
  if (!path) throw std::runtime_error("--gha-output needs GITHUB_OUTPUT to name a file");
  std::string text;
  for (const auto& [name, value] : outputs) {
    // A value with a line break needs the delimited form, or its next line would be read as another output.
    const std::string end = "anyccl-" + base::hex(base::random_token());
    text += value.find_first_of("\r\n") == std::string::npos
                ? base::concat(name, "=", value, "\n")
                : base::concat(name, "<<", end, "\n", value, "\n", end, "\n");
  }
  const base::Descriptor file(open(path->c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file || !base::write_all(file.get(), text)) base::throw_errno("cannot write ", *path);
}

}  // namespace anyccl::cli
