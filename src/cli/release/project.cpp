#include "cli/release/project.hpp"

#include <filesystem>

#include "release/support/regex.hpp"
#include "release/topology/check.hpp"

namespace anyccl::cli {

namespace fs = std::filesystem;
using release::Severity;

std::vector<Flag> ProjectArguments::flags() {
  return {{"--topology", "FILE", "The topology (default: the nearest BUILD_TOPOLOGY.toml at or above this folder)",
           &topology},
          {"--family-table", "FILE", "The GPU families (default: the topology's, or else TheRock's)", &families},
          {"--platform", "NAME", "linux (default) or windows", &platform}};
}

std::optional<std::string> ProjectArguments::find_topology() const {
  if (!topology.empty()) return fs::is_directory(topology) ? (fs::path(topology) / kTopologyFile).string() : topology;
  fs::path way_up;
  for ([[maybe_unused]] const fs::path& step : fs::current_path()) {
    if (fs::exists(way_up / kTopologyFile)) return way_up / kTopologyFile;
    way_up /= "..";
  }
  return std::nullopt;
}

Project::Project(const ProjectArguments& given, Strictness strictness) {
  const std::optional<std::string> path = given.find_topology();
  if (!path)
    throw UsageError(base::concat("there is no ", kTopologyFile, " at or above this folder; give --topology FILE"));
  topology = release::topology::read_topology(*path, findings_);
  if (!given.cmake_prefix.empty()) topology.cmake_prefix = given.cmake_prefix;
  if (!given.families.empty()) topology.families_file = given.families;
  if (!release::Regex(R"(^\w+$)").is_found_in(topology.cmake_prefix))
    release::throw_error("the CMake prefix '", topology.cmake_prefix, "' must be of letters, digits and _");
  families = release::topology::read_families(topology.families_file, findings_);
  if (strictness != Strictness::as_therock) release::topology::check_topology(topology, families);
  if (strictness != Strictness::none)
    throw_on_findings(findings_, strictness == Strictness::checked ? Severity::error : Severity::unusable);
}

const release::topology::BuildStage& Project::stage(const std::string& name) const {
  return *as_usage([&] { return &topology.stage(name); });
}

Names Project::families_named(const Names& lists) const {
  return as_usage([&] { return families.resolve(items_of(lists)); });
}

release::topology::FamilyTable family_table(const ProjectArguments& given) {
  if (given.families.empty() && given.find_topology()) return Project(given, Project::Strictness::as_therock).families;
  release::Findings findings;
  release::topology::FamilyTable table = release::topology::read_families(given.families, findings);
  throw_on_findings(findings, Severity::error);
  return table;
}

}  // namespace anyccl::cli
