#include "release/store/selection.hpp"

#include "release/artifact/name.hpp"
#include "release/fatbin/code.hpp"
#include "release/support/regex.hpp"

namespace anyccl::release::store {
namespace {

using artifact::ArtifactName;
using base::concat;

struct NamedArchive {
  ArtifactName name;
  StoredFile file;
};

std::string bare(const std::string& family) { return base::lower_case(fatbin::processor_of(family)); }

class Selector {
 public:
  Selector(const std::vector<StoredFile>& files, const ArchiveSelection& selection) : selection_(selection) {
    std::map<std::string, NamedArchive> by_stem;
    for (const StoredFile& file : files) {
      const std::optional<ArtifactName> name = ArtifactName::parse(file.name);
      if (name && !name->extension.empty() &&
          (name->extension == artifact::kZstdExtension || !by_stem.contains(name->stem())))
        by_stem[name->stem()] = {*name, file};
    }
    for (auto& [stem, archive] : by_stem) all_.push_back(std::move(archive));
    for (const std::string& family : selection.families) {
      for (const std::string& name : selection.table->targets_of({family})) spellings_[family].push_back(bare(name));
      spellings_[family].push_back(bare(family));
    }
  }

  SelectedArchives run() {
    if (all_.empty() && !selection_.needs) throw_error("there are no artifacts");
    std::vector<NamedArchive> offered = all_;
    std::erase_if(offered, [&](const NamedArchive& archive) { return !is_asked_for(archive.name); });
    narrow_by_patterns(offered);
    std::vector<NamedArchive> chosen = offered;
    std::erase_if(chosen, [&](const NamedArchive& archive) {
      const auto is_hit = [&](const std::string& family) { return is_for(archive, family); };
      return !archive.name.is_generic() && std::ranges::none_of(selection_.families, is_hit);
    });

    if (selection_.needs) {
      for (const ArchiveSelection::Need& need : *selection_.needs) check(need);
    } else {
      for (const std::string& family : selection_.families) check_family(offered, family, "there is nothing", lacks_);
      std::map<std::string, std::vector<NamedArchive>> by_artifact;
      for (const NamedArchive& archive : offered) by_artifact[archive.name.name].push_back(archive);
      for (const auto& [name, own] : by_artifact) {
        for (const std::string& family : selection_.families)
          check_family(own, family, name + " has no GPU code", warnings_);
      }
    }
    check_components();
    for (const std::string& include : selection_.includes) check_include(chosen, include);
    if (lacks_.empty() && chosen.empty() && !selection_.needs)
      lacks_.push_back("nothing is selected" + families_among(offered));
    if (!lacks_.empty()) throw_error(base::join(lacks_, "; "));
    std::vector<StoredFile> files;
    std::ranges::transform(chosen, std::back_inserter(files), &NamedArchive::file);
    return {files, warnings_};
  }

 private:
  bool is_asked_for(const ArtifactName& name) const {
    const auto& needs = selection_.needs;
    return (!needs || std::ranges::count(*needs, name.name, &ArchiveSelection::Need::artifact) != 0) &&
           (selection_.components.empty() || has(selection_.components, name.component)) &&
           !has(selection_.excluded_components, name.component) && !has(selection_.excluded_artifacts, name.name);
  }

  void narrow_by_patterns(std::vector<NamedArchive>& archives) const {
    const std::vector<Regex> includes(selection_.includes.begin(), selection_.includes.end());
    const std::vector<Regex> excludes(selection_.excludes.begin(), selection_.excludes.end());
    std::erase_if(archives, [&](const NamedArchive& archive) {
      const auto is_hit = [&](const Regex& pattern) { return pattern.is_found_in(archive.file.name); };
      return (!includes.empty() && std::ranges::none_of(includes, is_hit)) || std::ranges::any_of(excludes, is_hit);
    });
  }

  bool is_for(const NamedArchive& archive, const std::string& family) const {
    return family == "all" || has(spellings_.at(family), bare(archive.name.family));
  }

  static std::string families_among(const std::vector<NamedArchive>& archives) {
    Names families;
    for (const NamedArchive& archive : archives) {
      if (!archive.name.is_generic()) add_new(families, {archive.name.family});
    }
    return families.empty() ? "" : " (only for " + base::join(families, ", ") + ")";
  }

  // Adds to `lacks` if the archives have GPU code, but none for this family. Archives that are all generic serve every
  // family.
  void check_family(const std::vector<NamedArchive>& archives, const std::string& family, const std::string& lack,
                    Names& lacks) const {
    const auto serves = [&](const NamedArchive& archive) {
      return !archive.name.is_generic() && is_for(archive, family);
    };
    const std::string others = families_among(archives);
    if (!others.empty() && std::ranges::none_of(archives, serves))
      lacks.push_back(concat(lack, " for ", family, others));
  }

  void check_components() {
    Names known = artifact::kComponents;
    for (const NamedArchive& archive : all_) add_new(known, {archive.name.component});
    for (const Names* names : {&selection_.components, &selection_.excluded_components}) {
      for (const std::string& name : *names) {
        if (!has(known, name)) lacks_.push_back(concat("there is no component '", name, "'", suggest(name, known)));
      }
    }
  }

  void check_include(const std::vector<NamedArchive>& chosen, const std::string& include) {
    const Regex pattern(include);
    const auto is_hit = [&](const NamedArchive& archive) { return pattern.is_found_in(archive.file.name); };
    if (std::ranges::any_of(chosen, is_hit)) return;
    std::vector<NamedArchive> elsewhere;
    std::ranges::copy_if(all_, std::back_inserter(elsewhere), is_hit);
    lacks_.push_back(concat("nothing selected matches '", include, "'", families_among(elsewhere)));
  }

  void check(const ArchiveSelection::Need& need) {
    if (!need.is_required || has(selection_.excluded_artifacts, need.artifact)) return;
    std::vector<NamedArchive> own = all_;
    std::erase_if(own, [&](const NamedArchive& archive) { return archive.name.name != need.artifact; });
    const std::string lack = "the needed artifact " + need.artifact + " is missing";
    if (own.empty()) lacks_.push_back(lack);
    for (const std::string& family : need.families) check_family(own, family, lack, lacks_);
    if (!need.families.empty() && !own.empty() && need.is_split && families_among(own).empty())
      warnings_.push_back(need.artifact + " is target-specific, but has only generic archives");
    if (selection_.families.empty() && !own.empty() &&
        std::ranges::none_of(own, &ArtifactName::is_generic, &NamedArchive::name))
      lacks_.push_back(lack + families_among(own));
  }

  const ArchiveSelection& selection_;
  std::vector<NamedArchive> all_;
  std::map<std::string, Names> spellings_;
  Names lacks_;
  Names warnings_;
};

}  // namespace

std::vector<ArchiveSelection::Need> needs_of(const topology::Topology& topology, const topology::BuildStage& stage,
                                             const std::string& platform, const Names& families) {
  std::vector<ArchiveSelection::Need> needs;
  for (const topology::Artifact* artifact : topology.artifacts_named(topology.inbound(stage))) {
    const topology::BuildStage* producer = topology.producer(*artifact);
    // A filter is written for families, so it may wrongly reject a bare target. That target is then merely not checked.
    const Names built =
        producer != nullptr ? topology.filter_families(*producer, families).value_or(families) : families;
    const bool is_by_family = artifact->is_target_specific() || (producer != nullptr && producer->is_per_arch());
    needs.push_back({artifact->name, artifact->is_expected_on(platform), artifact->is_target_specific(),
                     is_by_family ? built : Names()});
  }
  return needs;
}

Names index_groups(const ArchiveSelection& selection) {
  Names groups = selection.families;
  for (const topology::CiFamily& row : selection.table->ci) {
    const Names targets = selection.table->targets_of({row.name});
    const auto is_among = [&](const std::string& asked) { return asked == "all" || has(targets, bare(asked)); };
    if (std::ranges::any_of(selection.families, is_among)) add_new(groups, {row.name});
  }
  std::erase(groups, "all");
  return groups;
}

SelectedArchives select_archives(const std::vector<StoredFile>& files, const ArchiveSelection& selection) {
  return Selector(files, selection).run();
}

}  // namespace anyccl::release::store
