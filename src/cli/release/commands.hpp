// What the release tools' commands share.
#pragma once

#include <memory>

#include "cli/command.hpp"
#include "release/support/lists.hpp"
#include "release/support/refusal.hpp"

namespace anyccl::cli {

using Commands = std::vector<Command>;
using release::Names;

Commands fatbin_commands();
Commands stage_args_commands();
Commands stage_description_commands();
Commands stage_job_commands();
Commands stage_build_commands();
Commands artifact_file_commands();
Commands artifact_transfer_commands();
Commands bisect_commands();
Commands snapshot_change_commands();
Commands snapshot_inspection_commands();

// A command's `run`, which keeps alive what its flags point into.
template <class Arguments>
auto with_arguments(std::shared_ptr<Arguments> given, int (*action)(const Arguments&)) {
  return [given = std::move(given), action](const Invocation&) { return action(*given); };
}

inline std::vector<Flag> operator+(std::vector<Flag> flags, const std::vector<Flag>& more) {
  flags.insert(flags.end(), more.begin(), more.end());
  return flags;
}

// What `action` refuses is a fault of the command line.
template <class Action>
auto as_usage(Action action) {
  try {
    return action();
  } catch (const release::Refusal& refusal) {
    throw UsageError(refusal.what());
  }
}

// The items of lists as people, CMake and CI write them: with commas, semicolons or spaces between.
Names items_of(const Names& given);
// "linux" or "windows", in any case.
std::string platform_named(const std::string& given);

std::string size_text(uint64_t bytes);
// "1 run", "2 runs".
std::string counted(size_t count, const char* thing);
// Cut or padded to so many characters.
std::string column(const std::string& text, size_t width);
// Text from elsewhere cannot drive the terminal through these.
void print_line(const std::string& text);
void print_note(const std::string& text);
void print_warning(const std::string& text);
// Text for another tool: as it is, or as the `text` of an object.
void print_document(const std::string& text, bool json);
// Appends to the file that GITHUB_OUTPUT names.
void set_github_outputs(const std::vector<std::pair<std::string, std::string>>& outputs);

}  // namespace anyccl::cli
