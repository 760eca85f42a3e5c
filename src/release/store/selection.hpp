// Which of a build's archives to fetch.
#pragma once

#include "release/store/store.hpp"
#include "release/topology/families.hpp"
#include "release/topology/topology.hpp"

namespace anyccl::release::store {

struct Selection {
  struct Need {
    std::string artifact;
    bool is_required;
    bool is_split;
    Names families;  // Those that it must have code for, if it has any family's.
  };

  const topology::FamilyTable* table;
  // Besides the generic archives. Each stands for its targets too, with any features; "all" for everything.
  Names families = {};
  Names includes = {};  // Regular expressions, found in an archive's name. Each must match.
  Names excludes = {};
  Names components = {};  // By default, all.
  Names excluded_components = {};
  Names excluded_artifacts = {};
  std::optional<std::vector<Need>> needs = {};  // If given, only these artifacts.
};

// What a stage takes in.
std::vector<Selection::Need> needs_of(const topology::Topology& topology, const topology::Stage& stage,
                                      const std::string& platform, const Names& families);

struct Selected {
  std::vector<StoredFile> archives;  // Sorted by name; of two compressions, zstd.
  Names warnings;                    // Of GPU code that may be missing by accident, or on purpose.
};

// Refuses if anything that was asked for is missing.
Selected select_archives(const std::vector<StoredFile>& files, const Selection& selection);

// For Store::list: the families asked for, and those under which CI builds the targets asked for.
Names index_groups(const Selection& selection);

}  // namespace anyccl::release::store
