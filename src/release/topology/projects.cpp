#include "release/topology/projects.hpp"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "release/input/text_file.hpp"
#include "release/support/error.hpp"

namespace anyccl::release::topology {
namespace {

namespace fs = std::filesystem;
using Aliases = std::map<std::string, std::string>;

// Calls `use` with the file of this name from the first folder that has one, and adds its path to `files`.
template <class Use>
void read_json(const std::vector<fs::path>& folders, const char* name, Names& files, Use use) {
  const auto folder = std::ranges::find_if(folders, [&](const fs::path& each) { return fs::exists(each / name); });
  if (folder == folders.end()) return;
  try {
    use(nlohmann::json::parse(read_text_file(files.emplace_back(*folder / name))));
  } catch (const nlohmann::json::exception& error) {
    throw_error("cannot use ", (*folder / name).string(), ": ", error.what());
  }
}

std::string alias_in(std::string_view project) { return base::lower_case(project_in(project)); }

}  // namespace

std::string project_in(std::string_view path) {
  constexpr std::string_view kFolder = "projects/";
  if (path.starts_with(kFolder)) path.remove_prefix(kFolder.size());
  return std::string(path.substr(0, path.find('/')));
}

SubprojectIndex::SubprojectIndex(const Topology& topology, const std::string& build_folder) : topology_(topology) {
  const fs::path root = fs::path(topology.file).parent_path();
  std::vector<fs::path> folders = {root, root / "build_tools"};
  Aliases systems_projects;
  read_json(folders, "project_mappings.json", files_, [&](const nlohmann::json& mappings) {
    systems_projects = mappings.value("rocm_systems_projects", Aliases());
    for (const auto& [alias, feature] : mappings.value("subproject_features", Aliases()))
      features_by_alias_[base::lower_case(alias)] = feature;
  });
  if (!build_folder.empty()) folders.insert(folders.begin(), build_folder);
  read_json(folders, "artifact_subprojects.json", files_, [&](const nlohmann::json& all) { all.get_to(subprojects_); });

  // When two artifacts have the same alias, the one that wins is the same as in TheRock's script.
  for (const Artifact& artifact : topology.artifacts) {
    artifacts_by_alias_[base::lower_case(artifact.name)] = artifact.name;
    for (const std::string& alias : subprojects_[artifact.name])
      artifacts_by_alias_.try_emplace(base::lower_case(alias), artifact.name);
    for (const std::string& alias : artifact.split_databases)
      artifacts_by_alias_[base::lower_case(alias)] = artifact.name;
  }
  for (const auto& [alias, artifact] : systems_projects)
    artifacts_by_alias_.try_emplace(base::lower_case(alias), artifact);
}

const Artifact* SubprojectIndex::artifact_of(const std::string& project) const {
  const auto found = artifacts_by_alias_.find(alias_in(project));
  return found != artifacts_by_alias_.end() ? topology_.find_artifact(found->second) : nullptr;
}

void SubprojectIndex::expect(const Names& projects) const {
  Names unknown = projects;
  std::erase_if(unknown, [&](const std::string& project) { return artifacts_by_alias_.contains(alias_in(project)); });
  if (unknown.empty()) return;
  Names known;
  for (const auto& [alias, artifact] : artifacts_by_alias_) known.push_back(alias);
  throw_error("Unknown project(s): ", base::join(unknown, ", "), suggest(unknown[0], known));
}

NameSet SubprojectIndex::features(const Names& projects, const std::string& platform) const {
  NameSet features;
  for (const std::string& project : projects) {
    const Artifact* artifact = artifact_of(project);
    if (const auto own = features_by_alias_.find(alias_in(project)); own != features_by_alias_.end()) {
      features.insert(own->second);
    } else if (artifact != nullptr && !has(artifact->disabled_platforms, platform)) {
      features.insert(artifact->feature);
    }
  }
  return features;
}

NameSet SubprojectIndex::needed_stages(const Names& projects) const {
  NameSet artifacts;
  for (const std::string& project : projects) {
    if (const Artifact* artifact = artifact_of(project)) artifacts.insert(artifact->name);
  }
  artifacts = topology_.closure(std::move(artifacts), &Artifact::test_artifacts);
  NameSet stages;
  for (size_t known = 0; known != artifacts.size();) {
    known = artifacts.size();
    for (const Artifact* artifact : topology_.artifacts_named(artifacts)) {
      const BuildStage* stage = topology_.producer(*artifact);
      if (stage == nullptr || !stages.insert(stage->name).second) continue;
      artifacts.merge(topology_.closure(topology_.produced(*stage), &Artifact::dependencies));
    }
  }
  return stages;
}

NameSet SubprojectIndex::aliases_of(const Artifact& artifact) const {
  const Names& subprojects = subprojects_.at(artifact.name);
  NameSet aliases(subprojects.begin(), subprojects.end());
  aliases.insert(artifact.split_databases.begin(), artifact.split_databases.end());
  return aliases;
}

}  // namespace anyccl::release::topology
