#include "release/bisect/builds/location.hpp"

#include "base/files.hpp"
#include "release/artifact/folder.hpp"
#include "release/support/percent.hpp"
#include "release/support/regex.hpp"

namespace anyccl::release::bisect {
namespace {

namespace fs = std::filesystem;
using artifact::ArtifactName;
using store::StoredFile;

const Names kInstallationFolders = {"bin/", "lib/", "lib64/"};

// Not every name with two underscores is an artifact's, as build_linux_x86.tar.zst shows.
std::optional<ArtifactName> artifact_named(const std::string& name) {
  std::optional<ArtifactName> parsed = ArtifactName::parse(name);
  if (parsed && !has(artifact::kComponents, parsed->component) && !parsed->is_generic() &&
      !parsed->family.starts_with("gfx"))
    return std::nullopt;
  return parsed;
}

// CI leaves logs and index pages even when it has built nothing.
bool is_log_or_index(const std::string& path) {
  static const Regex log_or_index(R"(^(?:(?:logs|manifests)(?:/|$)|index[^/]*\.html$|[^/]*\.log$)|\.sha256sum$)");
  return log_or_index.is_found_in(path);
}

BuildParts archives_in(const std::shared_ptr<store::Store>& store, const Names& groups) {
  std::map<std::string, StoredFile> by_name;  // Two index pages may link to the same file.
  for (StoredFile& file : store->list(groups)) {
    if (is_archive_name(file.name)) by_name[file.name] = std::move(file);
  }
  BuildParts parts;
  for (auto& [name, file] : by_name) parts.push_back(archive_part(std::move(file), store));
  if (!artifacts_in(parts).empty()) std::erase_if(parts, [](const BuildPart& part) { return !part.artifact; });
  return parts;
}

BuildParts parts_of_folder(const fs::path& folder, BuildParts archives) {
  if (!artifacts_in(archives).empty()) return archives;
  BuildParts artifacts;
  bool has_files = false;
  for (const std::string& path : base::find_paths(folder, "*")) {
    const std::string name = fs::path(path).filename();
    has_files = has_files || !is_log_or_index(name);
    if (artifact_named(name) && fs::exists(fs::path(path) / artifact::kManifest))
      artifacts.push_back({BuildPart::Kind::folder, {path}, nullptr, artifact_named(name)});
  }
  if (!artifacts.empty()) return artifacts;
  if (!has_files || (!archives.empty() && !is_installation(folder))) return archives;
  return {{BuildPart::Kind::folder, {folder}, nullptr}};
}

BuildParts files_in(const std::shared_ptr<store::Store>& store) {
  BuildParts parts;
  for (StoredFile& file : store->list_tree()) {
    file.checksum = StoredFile::Checksum::none;
    if (!is_log_or_index(file.name)) parts.push_back({BuildPart::Kind::file, std::move(file), store});
  }
  return parts;
}

BuildParts parts_on_server(const std::shared_ptr<store::Store>& store, BuildParts archives) {
  if (archives.empty()) return files_in(store);
  if (!artifacts_in(archives).empty()) return archives;
  try {
    BuildParts files = files_in(store);
    if (std::ranges::any_of(files, [](const BuildPart& part) { return !installation_folders(part).empty(); }))
      return files;
  } catch (const store::UnreachableError& error) {
    // A server with index pages may refuse to list its folders, which is no fault. Any other error could hide a tree of
    // files.
    if (error.status / 100 != 4) throw;
  }
  return archives;
}

}  // namespace

bool is_archive_name(std::string_view name) {
  static const Regex extension(R"(\.(?:tar(?:\.(?:zst|xz|gz|bz2))?|tgz|txz|tzst|zip|whl)$)");
  return extension.is_found_in(name);
}

bool is_installation(const fs::path& folder) {
  return std::ranges::any_of(kInstallationFolders,
                             [&](const std::string& name) { return fs::is_directory(folder / name); });
}

Names installation_folders(const BuildPart& part) {
  Names folders;
  std::ranges::copy_if(kInstallationFolders, std::back_inserter(folders), [&](const std::string& name) {
    return part.kind == BuildPart::Kind::folder ? fs::is_directory(fs::path(part.file.name) / name)
                                                : part.file.name.starts_with(name);
  });
  return folders;
}

BuildPart archive_part(StoredFile file, std::shared_ptr<store::Store> store) {
  file.checksum = StoredFile::Checksum::optional;
  std::optional<ArtifactName> name = artifact_named(file.name);
  return {BuildPart::Kind::archive, std::move(file), std::move(store), std::move(name)};
}

Build read_location(const std::string& location, const Names& groups, store::DownloadCache& cache, Reporter& reporter) {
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
