// `anyccl fileset_tool.py` has the commands with which TheRock's CMake moves files within a build folder.
#include "base/files.hpp"
#include "cli/release/progress.hpp"
#include "cli/release/store_arguments.hpp"
#include "release/artifact/checksum.hpp"
#include "release/artifact/copy.hpp"
#include "release/artifact/descriptor.hpp"
#include "release/artifact/folder.hpp"
#include "release/artifact/pack.hpp"

namespace anyccl::cli {
namespace {

namespace fs = std::filesystem;
using namespace release::artifact;

struct FilesetArguments {
  Names inputs;
  std::string output;
  Names includes;
  Names excludes;
  DescriptorRequest descriptor{
      .descriptor = "", .root = "", .name = "", .family = "generic", .components = {}, .lists_absent_prefixes = true};
  std::string compression = "xz";
  std::string level;
  std::string hash_file;
  std::string hash_algorithm = "sha256";
  std::string artifacts_folder;
  bool always_copies = false;
  bool removes_output = false;
  bool keeps_output = false;
  bool is_verbose = false;
};

Names base_folders(const FilesetArguments& given) { return given.inputs.empty() ? Names{"."} : given.inputs; }

CopyPlan matching_files(const FilesetArguments& given) {
  CopyPlan plan;
  for (const std::string& folder : base_folders(given)) add_to_plan(plan, folder, given.includes, given.excludes);
  return plan;
}

int list_files(const FilesetArguments& given) {
  for (const auto& [path, source] : matching_files(given)) print_line(path);
  return kSuccess;
}

int copy_files(const FilesetArguments& given) {
  if (given.removes_output && given.keeps_output) throw UsageError("give --remove-dest or --no-remove-dest, not both");
  const CopyPlan plan = matching_files(given);
  (given.keeps_output ? copy_into : copy_in_place_of)(plan, base_folders(given), given.output,
                                                      given.always_copies ? CopyMethod::copy : CopyMethod::link);
  if (!given.is_verbose) return kSuccess;
  for (const auto& [path, source] : plan)
    print_note(source.string() + " -> " + (fs::path(given.output) / path).string());
  return kSuccess;
}

int make_artifacts(const FilesetArguments& given) {
  if (given.inputs.size() % 2 != 0) throw UsageError("each component must be followed by its folder");
  DescriptorRequest request = given.descriptor;
  Names places;
  for (size_t i = 0; i < given.inputs.size(); ++i)
    (i % 2 == 0 ? request.components : places).push_back(given.inputs[i]);
  ProgressDisplay progress;
  // The manifests are the outputs that TheRock declares to Ninja, so cleaning leaves these folders without them.
  collect_folders(apply_descriptor(request, progress), places, Replace::any_folder);
  return kSuccess;
}

int make_archive(const FilesetArguments& given) {
  using Kind = release::Digest::Kind;
  const std::map<std::string, Kind> kinds = {{"md5", Kind::md5}, {"sha1", Kind::sha1}, {"sha256", Kind::sha256}};
  if (!kinds.contains(given.hash_algorithm))
    throw UsageError("--hash-algorithm takes sha256, sha1 or md5, not '" + given.hash_algorithm + "'");
  if (given.inputs.size() != 1) throw UsageError("an archive holds one artifact, since it can have only one manifest");
  pack_archive(Fileset::of_unnamed_folder(given.inputs[0]),
               {given.output, given.hash_file, compression_named(given.compression, given.level),
                kinds.at(given.hash_algorithm)});
  return kSuccess;
}

// The artifacts go one after the other, so a later one's file replaces an earlier one's.
int flatten_in_order(const Names& artifacts, const FilesetArguments& given) {
  release::Inputs(artifacts).expect_outside(given.output);
  for (const std::string& artifact : artifacts) {
    if (given.is_verbose) print_line(artifact);
    if (!fs::is_directory(artifact)) {
      Unpacker(given.output, UnpackMode::flatten, {}, {release::Inputs(artifacts)}).add(open_archive(artifact));
      continue;
    }
    CopyPlan plan;
    for (const std::string& prefix : read_manifest(artifact)) {
      if (fs::exists(fs::path(artifact) / prefix)) add_to_plan(plan, fs::path(artifact) / prefix);
    }
    if (!plan.empty()) copy_into(plan, artifacts, given.output, CopyMethod::link);
  }
  return kSuccess;
}

int flatten(const FilesetArguments& given) { return flatten_in_order(given.inputs, given); }

int flatten_split(const FilesetArguments& given) {
  const Names all = base::find_paths(given.artifacts_folder, "*");
  Names artifacts;
  for (const std::string& start : given.inputs) {
    std::ranges::copy_if(all, std::back_inserter(artifacts), [&](const fs::path& path) {
      return path.filename().string().starts_with(start + "_") && fs::exists(path / kManifest);
    });
  }
  if (artifacts.empty())
    print_warning(given.artifacts_folder + " has no artifact of " + base::join(given.inputs, " or "));
  return flatten_in_order(artifacts, given);
}

}  // namespace

Commands fileset_tool_commands() {
  const auto given = std::make_shared<FilesetArguments>();
  const Flag verbose{"--verbose", "", "Name what is copied", &given->is_verbose};
  const Flag output{"-o", "PATH", "Where the result goes", &given->output, true};
  const std::vector<Flag> matching = {{"basedir", "DIR", "The folders to look in (default: this one)", &given->inputs},
                                      {"--include", "GLOB...", "Only what matches one of these", &given->includes},
                                      {"--exclude", "GLOB...", "Not what matches one of these", &given->excludes},
                                      verbose};
  return {
      {.name = "fileset_tool.py",
       .summary = "Stand in for TheRock's script of this name",
       .example = "anyccl fileset_tool.py copy rccl/dist rccl/stage",
       .flags = {},
       .run = nullptr},
      {.name = "fileset_tool.py list",
       .summary = "List the matching files of some folders",
       .example = "anyccl fileset_tool.py list rccl/stage --include '**/*.so'",
       .flags = matching,
       .run = with_arguments(given, list_files)},
      {.name = "fileset_tool.py copy",
       .summary = "Replace a folder with hard links to the matching files of others",
       .example = "anyccl fileset_tool.py copy rccl/dist rccl/stage clr/stage",
       .flags =
           std::vector<Flag>{{"dest_dir", "DIR", "The folder to fill", &given->output, true},
                             {"--always-copy", "", "Make copies, not hard links", &given->always_copies},
                             {"--remove-dest", "", "Remove what it held before (the default)", &given->removes_output},
                             {"--no-remove-dest", "", "Keep what it held before", &given->keeps_output}} +
           matching,
       .run = with_arguments(given, copy_files)},
      {.name = "fileset_tool.py artifact",
       .summary = "Sort a build's files into artifacts' folders, by a descriptor",
       .example = "anyccl fileset_tool.py artifact --root-dir build --descriptor artifact-rccl.toml --artifact-name "
                  "rccl lib build/artifacts/rccl_lib_generic",
       .flags = {{"component_dirs", "WORD", "Each component, followed by its folder", &given->inputs, true},
                 {"--root-dir", "DIR", "The build folder, which the prefixes lie in", &given->descriptor.root, true},
                 {"--descriptor", "FILE", "Says which files go into which component", &given->descriptor.descriptor,
                  true},
                 {"--artifact-name", "NAME", "The artifact's name", &given->descriptor.name, true}},
       .run = with_arguments(given, make_artifacts)},
      {.name = "fileset_tool.py artifact-archive",
       .summary = "Make a reproducible archive of an artifact's folder",
       .example = "anyccl fileset_tool.py artifact-archive artifacts/rccl_lib_generic -o rccl_lib_generic.tar.xz",
       .flags = {{"artifact", "DIR", "The folder", &given->inputs, true},
                 output,
                 {"--compression-type", "HOW", "xz (default) or zstd", &given->compression},
                 compression_level_flag(given->level),
                 {"--hash-file", "FILE", "Write the archive's digest there", &given->hash_file},
                 {"--hash-algorithm", "NAME", "sha256 (default), sha1 or md5", &given->hash_algorithm}},
       .run = with_arguments(given, make_archive)},
      {.name = "fileset_tool.py artifact-flatten",
       .summary = "Merge artifacts into one installation, without their prefixes",
       .example = "anyccl fileset_tool.py artifact-flatten artifacts/rccl_lib_generic -o dist/rocm",
       .flags = {{"artifact", "PATH", "Artifacts' folders, or archives", &given->inputs, true}, output, verbose},
       .run = with_arguments(given, flatten)},
      {.name = "fileset_tool.py artifact-flatten-split",
       .summary = "Do the same for all parts of split artifacts",
       .example = "anyccl fileset_tool.py artifact-flatten-split rccl_lib --artifacts-dir artifacts -o dist/rocm",
       .flags = {{"prefixes", "NAME_COMPONENT", "How the parts' names begin", &given->inputs, true},
                 {"--artifacts-dir", "DIR", "The folder that holds them", &given->artifacts_folder, true},
                 output,
                 verbose},
       .run = with_arguments(given, flatten_split)}};
}

}  // namespace anyccl::cli
