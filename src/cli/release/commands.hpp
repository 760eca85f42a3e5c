// What the release tools' commands share.
#pragma once

#include <memory>

#include "cli/command.hpp"
#include "release/support/error.hpp"
#include "release/support/lists.hpp"

namespace anyccl::cli {

using Commands = std::vector<Command>;
using release::Names;

Commands fatbin_commands();
Commands stage_args_commands();
Commands stage_description_commands();
Commands stage_job_commands();
Commands stage_build_commands();
Commands artifact_file_commands();
Commands artifact_push_commands();
Commands artifact_fetch_commands();
Commands artifact_info_commands();
Commands bisect_commands();
Commands snapshot_change_commands();
Commands snapshot_inspection_commands();
// These stand in for TheRock's scripts, under the scripts' own names.
Commands artifact_manager_commands();
Commands configure_stage_commands();
Commands fileset_tool_commands();
Commands split_artifacts_commands();
// The flags of split_artifacts.py that have no meaning here. `fatbin split` accepts them too.
std::vector<Flag> idle_flags_of_split_artifacts();

// Makes a command's `run` function, which keeps alive the arguments that its flags point into.
template <class Arguments>
auto with_arguments(std::shared_ptr<Arguments> given, int (*action)(const Arguments&)) {
  return [given = std::move(given), action](const Invocation&) { return action(*given); };
}

inline std::vector<Flag> operator+(std::vector<Flag> flags, const std::vector<Flag>& more) {
  flags.insert(flags.end(), more.begin(), more.end());
  return flags;
}

// Runs `action`, and turns its ReleaseError into a UsageError.
template <class Action>
auto as_usage(Action action) {
  try {
    return action();
  } catch (const release::ReleaseError& error) {
    throw UsageError(error.what());
  }
}

// Splits lists as people, CMake and CI write them, with commas, semicolons or spaces between the items.
Names items_of(const Names& given);
// Accepts "linux" or "windows" in any case, and returns it in lower case.
std::string platform_named(const std::string& given);

std::string size_text(uint64_t bytes);
// Returns a phrase such as "1 run" or "2 runs".
std::string counted(size_t count, const char* thing);
// Cuts or pads the text to `width` characters.
std::string column(const std::string& text, size_t width);
// These replace control characters, so that untrusted text cannot control the terminal or a CI runner.
void print_line(const std::string& text);
void print_note(const std::string& text);
void print_warning(const std::string& text);
// Prints text that must stay exact. If it holds a workflow command and may be going to the log of GitHub Actions, it is
// put between the two lines that make the runner ignore commands.
void print_verbatim(const std::string& text);
// Prints text for another tool, either unchanged or as the member `text` of a JSON object.
void print_document(const std::string& text, bool json);
// Appends to the file that GITHUB_OUTPUT names.
void set_github_outputs(const std::vector<std::pair<std::string, std::string>>& outputs);

}  // namespace anyccl::cli
