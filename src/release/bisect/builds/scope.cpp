#include "release/bisect/builds/scope.hpp"

#include "release/store/selection.hpp"
#include "release/topology/projects.hpp"

namespace anyccl::release::bisect {

using topology::Artifact;

Scope::Scope(const BuildSettings& settings)
    : settings_(settings),
      includes_(settings.includes.begin(), settings.includes.end()),
      excludes_(settings.excludes.begin(), settings.excludes.end()) {
  if (!settings.topology.empty()) topology_ = topology::read_topology(settings.topology, findings_);
  table_ = topology::read_families(
      settings.family_table.empty() && topology_ ? topology_->families_file : settings.family_table, findings_);
  refuse_findings(findings_, Severity::unusable);
  for (const std::string& name : settings.families) add_new(families_, {table_.spell(name).value_or(name)});
  for (const std::string& name : settings.components) components_.push_back({name, name});
  if (!topology_ || components_.empty()) return;

  const topology::Projects projects(*topology_);
  projects.expect(settings.components);
  for (Component& component : components_) {
    if (const Artifact* artifact = projects.artifact_of(component.name)) component.artifact = artifact->name;
    tested_.insert(component.artifact);
  }
  tested_ = topology_->closure(std::move(tested_), &Artifact::test_artifacts);
  needed_ = topology_->closure(tested_, &Artifact::dependencies);
}

std::string Scope::describe() const {
  std::string text;
  for (const Names& names : {families_, settings_.includes, settings_.excludes, Names(tested_.begin(), tested_.end()),
                             Names(needed_.begin(), needed_.end())})
    text += base::join(names, "\t") + "\n";
  return text;
}

Names Scope::index_groups() const { return store::index_groups({&table_, families_}); }

void Scope::infer_family(const Parts& parts) {
  if (!families_.empty()) return;
  for (const Part& part : parts) {
    if (part.artifact && !part.artifact->is_generic()) add_new(families_, {part.artifact->family});
  }
  if (families_.size() > 1)
    refuse("the builds have code for ", base::join(families_, ", "), "; choose with --amdgpu-families");
}

bool Scope::is_wanted(const Part& part) const {
  if (part.kind == Part::Kind::folder && !part.artifact) return true;
  const std::string name = part.kind == Part::Kind::folder ? part.artifact->stem() : part.file.name;
  const auto is_hit = [&](const Pattern& pattern) { return pattern.is_found_in(name); };
  if (std::ranges::any_of(excludes_, is_hit)) return false;
  if (std::ranges::any_of(includes_, is_hit)) return true;
  if (needed_.empty() || !part.artifact) return includes_.empty();
  const std::string& component = part.artifact->component;
  if (component == "test") return tested_.contains(part.artifact->name);
  return needed_.contains(part.artifact->name) && component != "dbg" && component != "doc";
}

Parts Scope::select(Parts parts) const {
  std::erase_if(parts, [&](const Part& part) { return !is_wanted(part); });
  // A folder, or an artifact of Actions, has no extension.
  const auto archive_name = [](const Part& part) {
    return part.artifact->stem() +
           (part.artifact->extension.empty() ? artifact::kZstdExtension : part.artifact->extension);
  };
  std::vector<store::StoredFile> files;
  for (const Part& part : parts) {
    if (part.artifact) files.push_back({archive_name(part)});
  }
  if (files.empty()) return parts;
  Names chosen;
  try {
    chosen = names_of(store::select_archives(files, {&table_, families_.empty() ? Names{"all"} : families_}).archives);
  } catch (const Refusal& refusal) {
    no_build(refusal.what());
  }
  // Two index pages may link to the same archive.
  std::erase_if(parts, [&](const Part& part) { return part.artifact && std::erase(chosen, archive_name(part)) == 0; });
  return parts;
}

std::optional<Names> Scope::downstream_of(const Names& replaced) const {
  if (!topology_) return std::nullopt;
  std::vector<std::pair<size_t, std::string>> found;
  for (const Artifact& artifact : topology_->artifacts) {
    const bool is_needed = needed_.empty() || needed_.contains(artifact.name);
    if (!is_needed || has(replaced, artifact.name) || !artifact.is_expected_on(settings_.platform)) continue;
    const topology::NameSet upstream = topology_->closure({artifact.name}, &Artifact::dependencies);
    if (std::ranges::find_first_of(upstream, replaced) != upstream.end())
      found.emplace_back(upstream.size(), artifact.name);
  }
  // An artifact has more upstream than any that it depends on.
  std::ranges::sort(found);
  Names names;
  for (auto& [size, name] : found) names.push_back(std::move(name));
  return names;
}

}  // namespace anyccl::release::bisect
