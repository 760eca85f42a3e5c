#include "release/bisect/builds/scope.hpp"

#include "release/store/selection.hpp"
#include "release/topology/projects.hpp"

namespace anyccl::release::bisect {

using topology::Artifact;

TestScope::TestScope(const BuildSettings& settings)
    : settings_(settings),
      includes_(settings.includes.begin(), settings.includes.end()),
      excludes_(settings.excludes.begin(), settings.excludes.end()) {
  if (!settings.topology.empty()) topology_ = topology::read_topology(settings.topology, findings_);
  table_ = topology::read_families(
      settings.family_table.empty() && topology_ ? topology_->families_file : settings.family_table, findings_);
  throw_on_findings(findings_, Severity::unusable);
  for (const std::string& name : settings.families) add_new(families_, {table_.spell(name).value_or(name)});
  for (const std::string& name : settings.components) components_.push_back({name, name});
  if (!topology_ || components_.empty()) return;

  const topology::SubprojectIndex projects(*topology_);
  projects.expect(settings.components);
  for (Component& component : components_) {
    if (const Artifact* artifact = projects.artifact_of(component.name)) component.artifact = artifact->name;
    tested_.insert(component.artifact);
  }
  tested_ = topology_->closure(std::move(tested_), &Artifact::test_artifacts);
  needed_ = topology_->closure(tested_, &Artifact::dependencies);
}

std::string TestScope::describe() const {
  std::string text;
  for (const Names& names : {families_, settings_.includes, settings_.excludes, Names(tested_.begin(), tested_.end()),
                             Names(needed_.begin(), needed_.end())})
    text += base::join(names, "\t") + "\n";
  return text;
}

Names TestScope::index_groups() const { return store::index_groups({&table_, families_}); }

void TestScope::infer_family(const BuildParts& parts) {
  if (!families_.empty()) return;
  for (const BuildPart& part : parts) {
    if (part.artifact && !part.artifact->is_generic()) add_new(families_, {part.artifact->family});
  }
  if (families_.size() > 1)
    throw_error("the builds have code for ", base::join(families_, ", "), "; choose with --amdgpu-families");
}

bool TestScope::is_wanted(const BuildPart& part) const {
  if (part.kind == BuildPart::Kind::folder && !part.artifact) return true;
  const std::string name = part.kind == BuildPart::Kind::folder ? part.artifact->stem() : part.file.name;
  const auto is_hit = [&](const Regex& pattern) { return pattern.is_found_in(name); };
  if (std::ranges::any_of(excludes_, is_hit)) return false;
  if (std::ranges::any_of(includes_, is_hit)) return true;
  if (needed_.empty() || !part.artifact) return includes_.empty();
  const std::string& component = part.artifact->component;
  if (component == "test") return tested_.contains(part.artifact->name);
  return needed_.contains(part.artifact->name) && component != "dbg" && component != "doc";
}

BuildParts TestScope::select(BuildParts parts) const {
  std::erase_if(parts, [&](const BuildPart& part) { return !is_wanted(part); });
  // Selection goes by archive names, so add an extension to those that have none: folders and artifacts of GitHub
  // Actions.
  const auto archive_name = [](const BuildPart& part) {
    return part.artifact->stem() +
           (part.artifact->extension.empty() ? artifact::kZstdExtension : part.artifact->extension);
  };
  std::vector<store::StoredFile> files;
  for (const BuildPart& part : parts) {
    if (part.artifact) files.push_back({archive_name(part)});
  }
  if (files.empty()) return parts;
  Names chosen;
  try {
    chosen = names_of(store::select_archives(files, {&table_, families_.empty() ? Names{"all"} : families_}).archives);
  } catch (const ReleaseError& error) {
    no_build(error.what());
  }
  // Two index pages may link to the same archive.
  std::erase_if(parts,
                [&](const BuildPart& part) { return part.artifact && std::erase(chosen, archive_name(part)) == 0; });
  return parts;
}

std::optional<Names> TestScope::downstream_of(const Names& replaced) const {
  if (!topology_) return std::nullopt;
  std::vector<std::pair<size_t, std::string>> found;
  for (const Artifact& artifact : topology_->artifacts) {
    const bool is_needed = needed_.empty() || needed_.contains(artifact.name);
    if (!is_needed || has(replaced, artifact.name) || !artifact.is_expected_on(settings_.platform)) continue;
    const topology::NameSet upstream = topology_->closure({artifact.name}, &Artifact::dependencies);
    if (std::ranges::find_first_of(upstream, replaced) != upstream.end())
      found.emplace_back(upstream.size(), artifact.name);
  }
  // An artifact has more transitive dependencies than any artifact that it depends on, so this sorts them in build
  // order.
  std::ranges::sort(found);
  Names names;
  for (auto& [size, name] : found) names.push_back(std::move(name));
  return names;
}

}  // namespace anyccl::release::bisect
