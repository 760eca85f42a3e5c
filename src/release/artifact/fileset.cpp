#include "release/artifact/fileset.hpp"

#include "release/artifact/folder.hpp"
#include "release/artifact/name.hpp"
#include "release/files/folders.hpp"

namespace anyccl::release::artifact {
namespace {

namespace fs = std::filesystem;

// Throws if the folder holds anything outside its prefixes, which would be left out of the archive silently.
void expect_only_prefixes(const fs::path& folder, const std::string& below, const Names& prefixes) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder / below)) {
    const std::string path = below + entry.path().filename().string();
    if (path == kManifest || has(prefixes, path)) continue;
    if (!entry.is_directory() || entry.is_symlink())
      throw_error(entry.path().string(), " lies outside the prefixes of ", kManifest);
    expect_only_prefixes(folder, path + "/", prefixes);
  }
}

}  // namespace

Fileset Fileset::of_folder(const std::string& folder) {
  Fileset fileset = of_unnamed_folder(folder);
  fileset.name = ArtifactName::of_path(folder).stem();
  return fileset;
}

Fileset Fileset::of_unnamed_folder(const std::string& folder) {
  Fileset fileset{"", folder, read_manifest(folder), {}, fs::path(folder) / kManifest};
  if (!has(fileset.prefixes, ".")) expect_only_prefixes(folder, "", fileset.prefixes);
  for (const std::string& prefix : fileset.prefixes) {
    for (const std::string& path : list_prefix(folder, prefix, fileset.prefixes))
      fileset.paths.push_back(prefix == "." ? path : base::concat(prefix, "/", path));
  }
  std::erase(fileset.paths, kManifest);
  return fileset;
}

void Fileset::expect_outside(const std::string& output) const {
  for (const std::string& prefix : prefixes) {
    if (lies_within(output, root / prefix))
      throw_error(output, " lies among the files of ", name.empty() ? root.string() : name,
                  "; name another output folder");
  }
}

Inputs inputs_of(const std::vector<Fileset>& filesets) {
  Names paths;
  for (const Fileset& fileset : filesets) {
    paths.push_back(fileset.root);
    paths.push_back(fileset.manifest);
    for (const std::string& prefix : fileset.prefixes) paths.push_back(fileset.root / prefix);
  }
  return Inputs(paths);
}

}  // namespace anyccl::release::artifact
