#include <filesystem>

#include "release/support/error.hpp"
#include "release/topology/topology.hpp"

namespace anyccl::release::topology {
namespace {

// TheRock's loader ignores keys that it does not know, and its own files have some.
constexpr Severity kUnknownKey = Severity::warning;

SourceSet read_source_set(const TomlTable& table) {
  table.expect_keys({"description", "submodules", "external_git_sources", "disable_platforms", "path_prefixes"},
                    kUnknownKey);
  SourceSet set{{table.name(), table},
                table.list("submodules"),
                {},
                table.list("disable_platforms"),
                table.list("path_prefixes")};
  for (const TomlTable& external : table.list_of_tables("external_git_sources")) {
    external.expect_keys({"name", "origin", "commit", "path"}, kUnknownKey);
    const auto text = [&](const char* key) { return external.text(key).value_or(""); };
    set.external_sources.push_back({text("name"), text("origin"), text("commit"), text("path"), external});
  }
  return set;
}

BuildStage read_stage(const TomlTable& table) {
  table.expect_keys({"description", "artifact_groups", "type"}, kUnknownKey);
  return {{table.name(), table},
          table.text("description").value_or(""),
          table.text("type").value_or("generic"),
          table.list("artifact_groups")};
}

ArtifactGroup read_group(const TomlTable& table) {
  table.expect_keys({"description", "type", "artifact_group_deps", "source_sets", "restrict_dist_families_regex"},
                    kUnknownKey);
  return {{table.name(), table},
          table.text("type").value_or("generic"),
          table.list("artifact_group_deps"),
          table.list("source_sets"),
          table.text("restrict_dist_families_regex").value_or("")};
}

Artifact read_artifact(const TomlTable& table) {
  table.expect_keys({"description", "artifact_group", "type", "artifact_deps", "feature_name", "feature_group",
                     "platform", "disable_platforms", "disable_platforms_if_flags_not_set", "disable_processors",
                     "python_requires", "split_databases", "test_artifacts"},
                    kUnknownKey);
  std::string feature = table.text("feature_name").value_or("");
  if (feature.empty()) {
    for (const char c : table.name())
      feature += c == '-' ? '_' : static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  }
  std::map<std::string, std::string> flags;
  const TomlTable conditions = table.table("disable_platforms_if_flags_not_set");
  for (const std::string& platform : conditions.keys()) flags[platform] = conditions.text(platform).value_or("");
  return {{table.name(), table},
          table.text("artifact_group").value_or(""),
          table.text("type").value_or("target-neutral"),
          table.list("artifact_deps"),
          feature,
          table.text("platform").value_or(""),
          table.list("disable_platforms"),
          flags,
          table.list("disable_processors"),
          table.list("python_requires"),
          table.list("split_databases"),
          table.list("test_artifacts")};
}

template <class Item>
std::vector<Item> read_all(const TomlTable& section, Item (*read)(const TomlTable&)) {
  constexpr size_t kMostEntries = 2000;
  const std::vector<TomlTable> tables = section.tables();
  if (tables.size() > kMostEntries)
    throw_error(section.place().file, " has more ", section.name(), " than the limit of ", kMostEntries);
  std::vector<Item> items;
  items.reserve(tables.size());
  for (const TomlTable& table : tables) items.push_back(read(table));
  return items;
}

}  // namespace

Topology read_topology(const std::string& path, Findings& findings) {
  const TomlTable root = TomlTable::read(path, findings);
  root.expect_keys({"metadata", "source_sets", "build_stages", "artifact_groups", "artifacts", "anyccl"}, kUnknownKey);
  Topology topology;
  topology.file = path;
  topology.source_sets = read_all(root.table("source_sets"), read_source_set);
  topology.stages = read_all(root.table("build_stages"), read_stage);
  topology.groups = read_all(root.table("artifact_groups"), read_group);
  topology.artifacts = read_all(root.table("artifacts"), read_artifact);
  topology.build_index();
  if (topology.stages.empty())
    root.report(root.keys().empty() ? Severity::unusable : Severity::error, "it has no table [build_stages.NAME]");

  const TomlTable settings = root.table("anyccl");
  settings.expect_keys({"cmake_prefix", "families", "tests"});
  const auto file_beside = [&](const char* key) -> std::string {
    const std::optional<std::string> name = settings.text(key);
    return name ? std::filesystem::path(path).parent_path() / *name : "";
  };
  topology.cmake_prefix = settings.text("cmake_prefix").value_or(topology.cmake_prefix);
  topology.families_file = file_beside("families");
  topology.tests_file = file_beside("tests");
  return topology;
}

}  // namespace anyccl::release::topology
