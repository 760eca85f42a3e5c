// GPU families: the targets that each stands for, and how CI builds and tests it.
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
    Names test_targets;  // Those of its test machines, which a job's lists may name in place of the family.
    bool multi_gpu = false;
  };

  std::string name;
  Event from = Event::schedule;
  std::map<std::string, OnPlatform> platforms;
};

struct FamilyTable {
  // The table's spelling of a name as people type it, such as GFX94x-DCGPU, gfx94x or gfx942:xnack+.
  std::optional<std::string> spell(const std::string& typed) const;
  // The same for a list, each once. Refuses a name that it lacks.
  Names resolve(const Names& typed) const;
  // In order, each once. A name that it lacks stands for itself.
  Names targets_of(const Names& names) const;
  bool has_integrated_gpu(const std::string& family) const;
  Names built_for(Event event, const std::string& platform) const;

  std::vector<Family> families;  // Each target is also a family of itself.
  Names integrated_targets;
  std::vector<CiFamily> ci;
};

// TheRock's, if `path` is empty.
FamilyTable read_families(const std::string& path, Findings& findings);

}  // namespace anyccl::release::topology
