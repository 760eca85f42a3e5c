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
    for (const PushRecord& record : selection.records) {
      for (const std::string& stem : record.archives) {
        if (!by_stem.contains(stem))
          lost_.emplace_back(NamedArchive{*ArtifactName::parse(stem), {stem + artifact::kZstdExtension}}, &record);
      }
    }
    for (auto& [stem, archive] : by_stem) all_.push_back(std::move(archive));
    for (const std::string& family : selection.families) {
      spellings_[family].push_back(bare(family));
      if (selection.as_therock) continue;
      for (const std::string& name : selection.table->targets_of({family})) spellings_[family].push_back(bare(name));
    }
  }

  SelectedArchives run() {
    if (all_.empty() && !selection_.needs) throw_error("there are no artifacts");
    std::vector<NamedArchive> offered = all_;
    std::erase_if(offered, [&](const NamedArchive& archive) { return !is_asked_for(archive.name); });
    narrow_by_patterns(offered);
    std::vector<NamedArchive> chosen = offered;
    std::erase_if(chosen, [&](const NamedArchive& archive) { return !is_for_any_family(archive); });

    check_records();
    if (selection_.needs) {
      for (const ArchiveSelection::Need& need : *selection_.needs) check(need);
      if (!doubtful_.empty()) {
        warnings_.push_back(concat("there is no archive of ", base::join(doubtful_, ", "),
                                   ", and no record says whether the build made one"));
      }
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

  bool is_for_any_family(const NamedArchive& archive) const {
    const auto is_hit = [&](const std::string& family) { return is_for(archive, family); };
    return archive.name.is_generic() || std::ranges::any_of(selection_.families, is_hit);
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

  void check_records() {
    std::map<const PushRecord*, Names> missing;
    for (const auto& [archive, record] : lost_) {
      std::vector<NamedArchive> wanted = {archive};
      narrow_by_patterns(wanted);
      if (!wanted.empty() && is_asked_for(archive.name) && is_for_any_family(archive))
        missing[record].push_back(archive.name.stem());
    }
    for (const auto& [record, stems] : missing) {
      lacks_.push_back(concat(base::join(stems, ", "), stems.size() == 1 ? " is" : " are",
                              " missing from what the stage ", record->stage, " pushed (", record->file_name(), ")"));
    }
  }

  bool has_archive_of_any(const Names& artifacts) const {
    return std::ranges::any_of(all_, [&](const NamedArchive& archive) { return has(artifacts, archive.name.name); });
  }

  // An entry of the topology may never become an archive. Where no record says whether this one did, it gets the
  // benefit of the doubt as long as something of its group was built.
  void check_absent(const ArchiveSelection::Need& need, const std::string& lack) {
    bool has_record = false;
    for (const PushRecord& record : selection_.records) {
      if (record.stage == need.stage && has(record.absent, need.artifact)) return;
      has_record = has_record || record.stage == need.stage;
    }
    const bool is_doubtful =
        selection_.as_therock ? has_archive_of_any(need.of_stage) : !has_record && has_archive_of_any(need.group);
    is_doubtful ? doubtful_.push_back(need.artifact) : lacks_.push_back(lack);
  }

  // Returns whether a job of the stage has recorded code for the family, but none of this artifact. A build may well
  // leave a project out for some GPUs.
  bool is_left_out_for(const ArchiveSelection::Need& need, const std::string& family) const {
    bool has_job = false;
    for (const PushRecord& record : selection_.records) {
      for (const std::string& stem : record.stage == need.stage ? record.archives : Names()) {
        const NamedArchive archive{*ArtifactName::parse(stem), {}};
        if (archive.name.is_generic() || !is_for(archive, family)) continue;
        if (archive.name.name == need.artifact) return false;
        has_job = true;
      }
    }
    return has_job;
  }

  void check(const ArchiveSelection::Need& need) {
    if (!need.is_required || has(selection_.excluded_artifacts, need.artifact)) return;
    std::vector<NamedArchive> own = all_;
    std::erase_if(own, [&](const NamedArchive& archive) { return archive.name.name != need.artifact; });
    const std::string lack = "the needed artifact " + need.artifact + " is missing";
    if (own.empty()) check_absent(need, lack);
    if (selection_.as_therock) return;
    for (const std::string& family : need.families) {
      if (!is_left_out_for(need, family)) check_family(own, family, lack, lacks_);
    }
    if (!need.families.empty() && !own.empty() && need.is_split && families_among(own).empty())
      warnings_.push_back(need.artifact + " is target-specific, but has only generic archives");
    if (selection_.families.empty() && !own.empty() &&
        std::ranges::none_of(own, &ArtifactName::is_generic, &NamedArchive::name))
      lacks_.push_back(lack + families_among(own));
  }

  const ArchiveSelection& selection_;
  std::vector<NamedArchive> all_;
  std::map<std::string, Names> spellings_;
  std::vector<std::pair<NamedArchive, const PushRecord*>> lost_;  // What was recorded, but is not in the store.
  Names doubtful_;
  Names lacks_;
  Names warnings_;
};

}  // namespace

std::vector<ArchiveSelection::Need> needs_of(const topology::Topology& topology, const topology::NameSet& artifacts,
                                             const std::string& platform, const Names& families) {
  std::vector<ArchiveSelection::Need> needs;
  for (const topology::Artifact* artifact : topology.artifacts_named(artifacts)) {
    const topology::BuildStage* producer = topology.producer(*artifact);
    // A filter is written for families, so it may wrongly reject a bare target. That target is then merely not checked.
    const Names built =
        producer != nullptr ? topology.filter_families(*producer, families).value_or(families) : families;
    const bool is_by_family = artifact->is_target_specific() || (producer != nullptr && producer->is_per_arch());
    needs.push_back({artifact->name, artifact->is_expected_on(platform), artifact->is_target_specific(),
                     is_by_family ? built : Names()});
    if (producer == nullptr) continue;
    needs.back().stage = producer->name;
    for (const topology::Artifact* other : topology.artifacts_named(topology.produced(*producer))) {
      needs.back().of_stage.push_back(other->name);
      if (other->group == artifact->group) needs.back().group.push_back(other->name);
    }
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
