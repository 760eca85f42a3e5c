// The commands that turn files into artifacts, and back.
#include "cli/release/json_report.hpp"
#include "cli/release/progress.hpp"
#include "cli/release/store_arguments.hpp"
#include "release/artifact/copy.hpp"
#include "release/artifact/descriptor.hpp"
#include "release/artifact/pack.hpp"

namespace anyccl::cli {
namespace {

using namespace release::artifact;

struct FileArguments {
  Names inputs;
  DescriptorRequest descriptor{"", ".", "", "generic", {}};
  std::string output;
  std::string compression;
  std::string level;
  UnpackArguments unpack;
  bool json = false;
};

std::vector<Fileset> described_filesets(const FileArguments& given) {
  DescriptorRequest request = given.descriptor;
  if (request.name.empty()) throw UsageError("--descriptor needs the artifact's --name");
  request.components = items_of(request.components);
  request.platform = platform_named(request.platform);
  ProgressDisplay progress;
  return apply_descriptor(request, progress);
}

int pack(const FileArguments& given) {
  const Compression compression = compression_named(given.compression, given.level);
  if (given.inputs.empty() == given.descriptor.descriptor.empty())
    throw UsageError("pack takes artifacts' folders, or --descriptor");
  std::vector<Fileset> filesets = given.inputs.empty() ? described_filesets(given) : std::vector<Fileset>();
  std::ranges::transform(given.inputs, std::back_inserter(filesets), Fileset::of_folder);
  std::vector<Json> list;
  for (const auto& [path, bytes, sha256] : pack_archives(filesets, given.output, compression)) {
    list.push_back(Json::object({{"path", path}, {"bytes", bytes}, {"sha256", sha256}}));
    if (!given.json) print_line(path + ": " + size_text(bytes));
  }
  if (given.json) print_json_report(Json::object({{"archives", list}}));
  return kSuccess;
}

int collect(const FileArguments& given) {
  if (given.descriptor.descriptor.empty()) throw UsageError("collect needs --descriptor");
  std::vector<Json> list;
  const std::vector<Fileset> filesets = described_filesets(given);
  const auto place_of = [&](const Fileset& fileset) -> std::string {
    return std::filesystem::path(given.output) / fileset.name;
  };
  Names places;
  std::ranges::transform(filesets, std::back_inserter(places), place_of);
  collect_folders(filesets, places, Replace::only_artifacts);
  for (const Fileset& fileset : filesets) {
    const std::string path = place_of(fileset);
    list.push_back(Json::object({{"path", path}, {"members", fileset.paths.size()}}));
    if (!given.json) print_line(base::concat(path, ": ", fileset.paths.size(), " files and folders"));
  }
  if (given.json) print_json_report(Json::object({{"artifacts", list}}));
  return kSuccess;
}

int unpack(const FileArguments& given) {
  const auto [bytes, members] =
      unpack_archives(given.inputs, given.unpack.output, given.unpack.mode(), given.unpack.limits());
  if (given.json) {
    print_json_report(Json::object({{"output", given.unpack.output}, {"members", members}, {"bytes", bytes}}));
  } else {
    print_line(base::concat(given.unpack.output, ": ", members, " files and folders, ", size_text(bytes)));
  }
  return kSuccess;
}

}  // namespace

Commands artifact_file_commands() {
  const auto given = std::make_shared<FileArguments>();
  const Flag json{"--json", "", "Print JSON", &given->json};
  const std::vector<Flag> described = {
      {"-o,--output-dir", "DIR", "Where the artifacts go", &given->output, true},
      {"--descriptor", "FILE", "Says which files go into which component", &given->descriptor.descriptor},
      {"--root", "DIR", "The build folder, which its prefixes lie in (default: this one)", &given->descriptor.root},
      {"--name", "NAME", "The artifact's name", &given->descriptor.name},
      {"--family", "FAMILY", "The last part of its name (generic)", &given->descriptor.family},
      {"--components", "LIST", "Only these (default: those that the descriptor names)", &given->descriptor.components},
      {"--platform", "NAME", "linux (default) or windows", &given->descriptor.platform},
      json};
  return {
      {.name = "artifact pack",
       .summary = "Make reproducible archives, from artifacts' folders or by a descriptor",
       .example = "anyccl artifact pack build/artifacts/rccl_lib_generic -o archives",
       .flags =
           described + std::vector<Flag>{{"folders", "DIR", "Folders with an artifact_manifest.txt", &given->inputs},
                                         compression_flag(given->compression),
                                         compression_level_flag(given->level)},
       .run = with_arguments(given, pack)},
      {.name = "artifact collect",
       .summary = "Sort a build's files into artifacts' folders, by a descriptor",
       .example = "anyccl artifact collect --descriptor artifact-rccl.toml --root build --name rccl -o build/artifacts",
       .flags = described,
       .run = with_arguments(given, collect)},
      {.name = "artifact unpack",
       .summary = "Extract, flatten or bootstrap archives",
       .example = "anyccl artifact unpack rccl_lib_generic.tar.zst rccl_lib_gfx942.tar.zst --flatten -o rocm",
       .flags = given->unpack.flags() +
                std::vector<Flag>{{"archives", "ARCHIVE", "The archives", &given->inputs, true}, json},
       .run = with_arguments(given, unpack)}};
}

}  // namespace anyccl::cli
