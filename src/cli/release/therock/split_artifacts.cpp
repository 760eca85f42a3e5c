// `anyccl split_artifacts.py` stands in for the script of kpack that TheRock's CMake calls.
#include "base/files.hpp"
#include "cli/release/script_form.hpp"
#include "release/artifact/folder.hpp"
#include "release/fatbin/databases.hpp"
#include "release/fatbin/split.hpp"

namespace anyccl::cli {
namespace {

namespace fs = std::filesystem;

struct ScriptSplitArguments {
  release::fatbin::SplitRequest request;
  std::string parent_folder;
};

void split_as_script(const release::fatbin::SplitRequest& request) {
  const release::fatbin::SplitReport report = split_artifact(request);
  if (!report.absent_targets.empty())
    print_warning(request.artifact + " has no code for " + base::join(report.absent_targets, " or "));
  for (const auto& made : report.artifacts) {
    print_line(
        base::concat(made.path, ": ", counted(made.code_objects, "code object"), ", ", counted(made.files, "file")));
  }
}

int split_artifacts(const ScriptSplitArguments& given) {
  release::fatbin::SplitRequest request = given.request;
  if (request.artifact.empty() == given.parent_folder.empty())
    throw UsageError("give either --artifact-dir or --batch-artifact-parent-dir");
  if (!given.parent_folder.empty() && !request.group.empty())
    throw UsageError("--artifact-prefix goes only with --artifact-dir");
  request.targets = items_of(request.targets);
  request.as_kpack_script = true;
  for (const std::string& name : request.databases) {
    if (!release::has(release::fatbin::database_names(), name))
      throw UsageError("--split-databases takes " + base::join(release::fatbin::database_names(), ", ") + ", not '" +
                       name + "'");
  }
  Names artifacts = given.parent_folder.empty() ? Names{request.artifact} : base::find_paths(given.parent_folder, "*");
  if (artifacts.empty()) release::throw_error("there is nothing in ", given.parent_folder);
  std::erase_if(artifacts, [&](const std::string& path) {
    return !given.parent_folder.empty() &&
           (path.ends_with("_generic") || !fs::exists(fs::path(path) / release::artifact::kManifest));
  });
  for (const std::string& artifact : artifacts) {
    request.artifact = artifact;
    split_as_script(request);
  }
  return kSuccess;
}

}  // namespace

std::vector<Flag> idle_flags_of_split_artifacts() {
  static bool is_verbose = false;
  Flag verbose = ignored_flag("--verbose", "");
  verbose.value = &is_verbose;
  return {ignored_flag("--clang-offload-bundler", "FILE"), ignored_flag("--tmp-dir", "DIR"), verbose};
}

Commands split_artifacts_commands() {
  const auto given = std::make_shared<ScriptSplitArguments>();
  const std::vector<Flag> flags = {
      {"--artifact-dir", "DIR", "The artifact", &given->request.artifact},
      {"--batch-artifact-parent-dir", "DIR", "Split all artifacts in this folder but the generic ones",
       &given->parent_folder},
      {"--output-dir", "DIR", "Where the new artifacts go", &given->request.output, true},
      {"--artifact-prefix", "NAME_COMPONENT", "How their names begin", &given->request.group},
      {"--split-databases", "NAME...", "Move these libraries' kernel files too", &given->request.databases},
      {"--gpu-targets", "ARCH...", "Keep only the code for these", &given->request.targets}};
  return {{.name = "split_artifacts.py",
           .summary = "Stand in for kpack's script of this name",
           .example = "anyccl split_artifacts.py --artifact-dir unsplit/rccl_lib_generic --output-dir artifacts "
                      "--artifact-prefix rccl_lib",
           .flags = flags + idle_flags_of_split_artifacts(),
           .run = with_arguments(given, split_artifacts)}};
}

}  // namespace anyccl::cli
