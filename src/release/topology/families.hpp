// The table of GPU families, with the targets that each stands for, and how CI builds and tests it.
#pragma once

#include <map>

#include "release/input/findings.hpp"

namespace anyccl::release::topology {

// In rising order: a later event builds what an earlier one does, and more.
enum class Event { pull_request, push, schedule };
inline const Names kEventNames = {"pull_request", "push", "schedule"};

struct Family {
  std::string name;
  Names targets;
};

struct CiFamily {
  struct OnPlatform {
    Names test_targets;  // The targets of its test machines. A job's lists may name them in place of the family.
    bool multi_gpu = false;
  };

  std::string name;
  Event from = Event::schedule;
  std::map<std::string, OnPlatform> platforms;
};

struct FamilyTable {
  // Returns the table's spelling of a name as people type it, such as GFX94x-DCGPU, gfx94x or gfx942:xnack+.
  std::optional<std::string> spell(const std::string& typed) const;
  // Does the same for a list, and drops repeats. Throws if the table lacks a name.
  Names resolve(const Names& typed) const;
  // Returns the families' targets in order, without repeats. A name that the table lacks stands for itself.
  Names targets_of(const Names& names) const;
  bool has_integrated_gpu(const std::string& family) const;
  Names built_for(Event event, const std::string& platform) const;

  std::vector<Family> families;  // Each target is also listed as a family with only that target.
  Names integrated_targets;
  std::vector<CiFamily> ci;
};

// Reads TheRock's built-in table if `path` is empty.
FamilyTable read_families(const std::string& path, Findings& findings);

// Returns the families that TheRock's cmake/therock_amdgpu_targets.cmake defines. The table says nothing about CI.
FamilyTable read_cmake_families(const std::string& path);

}  // namespace anyccl::release::topology
