#include "release/topology/cmake.hpp"

#include <filesystem>

#include "base/text.hpp"

namespace anyccl::release::topology {
namespace {

using base::concat;

// Returns the paths of a manylinux image's Python interpreters, from 3.10 on.
std::string interpreters(const char* root, const char* program, int last_minor) {
  Names paths;
  for (int minor = 10; minor <= last_minor; ++minor)
    paths.push_back(concat(root, "/cp3", minor, "-cp3", minor, "/bin/", program));
  return base::join(paths, ";");
}

std::string quoted(const std::string& text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '$') result += '\\';
    result += c;
  }
  return result + '"';
}

}  // namespace

NameSet stage_features(const Topology& topology, const BuildStage& stage, const std::string& platform) {
  NameSet names = topology.produced(stage);
  names.merge(topology.inbound(stage));
  NameSet features;
  for (const Artifact* artifact : topology.artifacts_named(names)) {
    if (!artifact->is_disabled_on(platform)) features.insert(artifact->feature);
  }
  return features;
}

Names cmake_arguments(const CMakeRequest& request) {
  Names lines;
  const auto comment = [&](const Names& more) {
    if (!request.comment_subject.empty()) lines.insert(lines.end(), more.begin(), more.end());
  };
  const auto define = [&](const std::string& name, const std::string& value, bool is_list = false) {
    const char* quote = is_list && request.for_shell ? "\"" : "";
    if (!value.empty()) lines.push_back(concat("-D", request.prefix, "_", name, "=", quote, value, quote));
  };
  comment({"# CMake arguments for " + request.comment_subject, ""});
  define("AMDGPU_FAMILIES", request.families);
  define("DIST_AMDGPU_FAMILIES", request.dist_families, true);
  if (request.manylinux) {
    define("DIST_PYTHON_EXECUTABLES", interpreters("/opt/python", "python", 13), true);
    define("SHARED_PYTHON_EXECUTABLES", interpreters("/opt/python-shared", "python3", 14), true);
  }
  comment({"", "# Disable all features by default"});
  define("ENABLE_ALL", "OFF");
  comment({"", "# Enable features for " + request.comment_subject});
  for (const std::string& feature : request.features) define("ENABLE_" + feature, "ON");
  return lines;
}

std::string cmake_variables(const Topology& topology, const FamilyTable& families, const std::string& platform) {
  std::string text;
  const auto set = [&](const std::string& name, const Names& values) {
    text += concat("set(", quoted("ANYCCL_" + name), " ", quoted(base::join(values, ";")), ")\n");
  };
  set("PREFIX", {topology.cmake_prefix});
  set("FAMILIES_FILE",
      {topology.families_file.empty() ? "" : std::filesystem::absolute(topology.families_file).string()});
  set("STAGES", names_of(topology.stages));
  for (const BuildStage& stage : topology.stages) {
    const NameSet produced = topology.produced(stage);
    set("STAGE_" + stage.name + "_ARTIFACTS", {produced.begin(), produced.end()});
  }
  set("ARTIFACTS", names_of(topology.artifacts));
  for (const Artifact& artifact : topology.artifacts) {
    const NameSet needed = topology.closure({artifact.name}, &Artifact::dependencies);
    set("ARTIFACT_" + artifact.name + "_FEATURE", {artifact.feature});
    set("ARTIFACT_" + artifact.name + "_NEEDS", {needed.begin(), needed.end()});
    const ArtifactGroup* group = find_named(topology.groups, artifact.group);
    NameSet seen = needed;
    for (const Artifact& other : topology.artifacts) {
      if (group != nullptr && has(group->dependencies, other.group)) seen.insert(other.name);
    }
    seen = topology.closure(std::move(seen), &Artifact::dependencies);
    set("ARTIFACT_" + artifact.name + "_SEES", {seen.begin(), seen.end()});
    set("ARTIFACT_" + artifact.name + "_AVAILABLE", {artifact.is_expected_on(platform) ? "ON" : "OFF"});
  }
  set("FAMILIES", names_of(families.families));
  for (const Family& family : families.families) set("FAMILY_" + base::lower_case(family.name), family.targets);
  return text;
}

}  // namespace anyccl::release::topology
