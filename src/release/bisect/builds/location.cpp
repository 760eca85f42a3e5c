#include "release/bisect/builds/location.hpp"

#include "base/files.hpp"
#include "release/artifact/folder.hpp"
#include "release/support/pattern.hpp"
#include "release/support/percent.hpp"

namespace anyccl::release::bisect {
namespace {

namespace fs = std::filesystem;
using artifact::ArtifactName;
using store::StoredFile;

const Names kInstallationFolders = {"bin/", "lib/", "lib64/"};

// Not each name with two underscores is an artifact's: build_linux_x86.tar.zst.
std::optional<ArtifactName> artifact_named(const std::string& name) {
  std::optional<ArtifactName> parsed = ArtifactName::parse(name);
  if (parsed && !has(artifact::kComponents, parsed->component) && !parsed->is_generic() &&
      !parsed->family.starts_with("gfx"))
    return std::nullopt;
  return parsed;
}

// CI leaves these even when it has built nothing.
bool is_paperwork(const std::string& path) {
  static const Pattern paperwork(R"(^(?:(?:logs|manifests)(?:/|$)|index[^/]*\.html$|[^/]*\.log$)|\.sha256sum$)");
  return paperwork.is_found_in(path);
}

Parts archives_in(const std::shared_ptr<store::Store>& store, const Names& groups) {
  std::map<std::string, StoredFile> by_name;  // Two index pages may link to the same file.
  for (StoredFile& file : store->list(groups)) {
    if (is_archive_name(file.name)) by_name[file.name] = std::move(file);
  }
  Parts parts;
  for (auto& [name, file] : by_name) parts.push_back(archive_part(std::move(file), store));
  if (!artifacts_in(parts).empty()) std::erase_if(parts, [](const Part& part) { return !part.artifact; });
  return parts;
}

Parts parts_of_folder(const fs::path& folder, Parts archives) {
  if (!artifacts_in(archives).empty()) return archives;
  Parts artifacts;
  bool has_files = false;
  for (const std::string& path : base::find_paths(folder, "*")) {
    const std::string name = fs::path(path).filename();
    has_files = has_files || !is_paperwork(name);
    if (artifact_named(name) && fs::exists(fs::path(path) / artifact::kManifest))
      artifacts.push_back({Part::Kind::folder, {path}, nullptr, artifact_named(name)});
  }
  if (!artifacts.empty()) return artifacts;
  if (!has_files || (!archives.empty() && !is_installation(folder))) return archives;
  return {{Part::Kind::folder, {folder}, nullptr}};
}

Parts files_in(const std::shared_ptr<store::Store>& store) {
  Parts parts;
  for (StoredFile& file : store->list_tree()) {
    file.checksum = StoredFile::Checksum::none;
    if (!is_paperwork(file.name)) parts.push_back({Part::Kind::file, std::move(file), store});
  }
  return parts;
}

Parts parts_on_server(const std::shared_ptr<store::Store>& store, Parts archives) {
  if (archives.empty()) return files_in(store);
  if (!artifacts_in(archives).empty()) return archives;
  try {
    Parts files = files_in(store);
    if (std::ranges::any_of(files, [](const Part& part) { return !installation_folders(part).empty(); })) return files;
  } catch (const store::Unreachable& error) {
    // A server with index pages may refuse to list its folders. Any other fault could hide a tree.
    if (error.status / 100 != 4) throw;
  }
  return archives;
}

}  // namespace

bool is_archive_name(std::string_view name) {
  static const Pattern extension(R"(\.(?:tar(?:\.(?:zst|xz|gz|bz2))?|tgz|txz|tzst|zip|whl)$)");
  return extension.is_found_in(name);
}

bool is_installation(const fs::path& folder) {
  return std::ranges::any_of(kInstallationFolders,
                             [&](const std::string& name) { return fs::is_directory(folder / name); });
}

Names installation_folders(const Part& part) {
  Names folders;
  std::ranges::copy_if(kInstallationFolders, std::back_inserter(folders), [&](const std::string& name) {
    return part.kind == Part::Kind::folder ? fs::is_directory(fs::path(part.file.name) / name)
                                           : part.file.name.starts_with(name);
  });
  return folders;
}

Part archive_part(StoredFile file, std::shared_ptr<store::Store> store) {
  file.checksum = StoredFile::Checksum::optional;
  std::optional<ArtifactName> name = artifact_named(file.name);
  return {Part::Kind::archive, std::move(file), std::move(store), std::move(name)};
}

Build read_location(const std::string& location, const Names& groups, store::Cache& cache, Reporter& reporter) {
  const bool is_url = location.find("://") != std::string::npos;
  if (is_archive_name(location) && (is_url || !fs::is_directory(location))) {
    const size_t name_start = location.rfind('/') + 1;
    const std::shared_ptr<store::Store> store =
        store::open_store(name_start == 0 ? "." : location.substr(0, name_start), cache, reporter);
    const bool is_encoded = is_url && !location.starts_with("s3://");
    const std::string name = location.substr(name_start);
    Build build{store::public_url(location)};
    if (auto file = store->find(is_encoded ? percent_decode(name) : name))
      build.parts.push_back(archive_part(std::move(*file), store));
    return build;
  }
  const std::shared_ptr<store::Store> store = store::open_store(location, cache, reporter);
  Build build{store->location(), archives_in(store, groups)};
  if (build.location.find("://") == std::string::npos) {
    build.parts = parts_of_folder(fs::absolute(build.location).lexically_normal(), std::move(build.parts));
  } else {
    build.parts = parts_on_server(store, std::move(build.parts));
  }
  return build;
}

}  // namespace anyccl::release::bisect
