// Decides which of a build's archives to fetch.
#pragma once

#include "release/store/push_record.hpp"
#include "release/topology/families.hpp"
#include "release/topology/topology.hpp"

namespace anyccl::release::store {

struct ArchiveSelection {
  struct Need {
    std::string artifact;
    bool is_required;
    bool is_split;
    Names families;          // If it has code for any family, it must have code for these.
    std::string stage = {};  // The stage that produces it.
    Names group = {};        // The artifacts of its group.
    Names of_stage = {};     // All artifacts of that stage.
  };

  const topology::FamilyTable* table;
  // The families to fetch besides the generic archives. Each also stands for its targets, with any features, and "all"
  // stands for every family.
  Names families = {};
  Names includes = {};  // Regular expressions to search for in the archives' names. Each must match some archive.
  Names excludes = {};
  Names components = {};  // By default, all.
  Names excluded_components = {};
  Names excluded_artifacts = {};
  std::optional<std::vector<Need>> needs = {};  // If this is set, only these artifacts are selected.
  std::vector<PushRecord> records = {};
  // Selects as TheRock's artifact_manager.py does, for which a family does not stand for its targets. That script
  // expects nothing, so only what a record lists is an error if it is missing, and so is a whole stage.
  bool as_therock = false;
};

// Returns the needs for a set of artifacts. Names that the topology lacks are left out.
std::vector<ArchiveSelection::Need> needs_of(const topology::Topology& topology, const topology::NameSet& artifacts,
                                             const std::string& platform, const Names& families);

struct SelectedArchives {
  std::vector<StoredFile> archives;  // Sorted by name. If there are both compressions, zstd is taken.
  Names warnings;                    // About what is missing, where that may or may not be intended.
};

// Throws if anything that was asked for is missing.
SelectedArchives select_archives(const std::vector<StoredFile>& files, const ArchiveSelection& selection);

// Returns the `groups` for Store::list: the families asked for, and those under which CI builds the targets asked for.
Names index_groups(const ArchiveSelection& selection);

}  // namespace anyccl::release::store
