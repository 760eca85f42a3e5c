#pragma once

#include "release/bisect/builds/build.hpp"
#include "release/bisect/settings/settings.hpp"
#include "release/support/pattern.hpp"
#include "release/topology/families.hpp"
#include "release/topology/topology.hpp"

namespace anyccl::release::bisect {

// Which parts of a build the test needs, by its GPU families, its components, and the topology.
class Scope {
 public:
  struct Component {
    std::string name;
    std::string artifact;
  };

  explicit Scope(const BuildSettings& settings);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  const Names& families() const { return families_; }
  const std::vector<Component>& components() const { return components_; }
  // The same for two scopes that select the same.
  std::string describe() const;
  // For Store::list.
  Names index_groups() const;
  // With no family asked for, takes the one that these parts have code for. Refuses if they have several.
  void infer_family(const Parts& parts);

  // Throws Missing if there is GPU code, but none for a family.
  Parts select(Parts parts) const;
  // What the test needs that depends on the `replaced` artifacts, and is not one of them; each after what it depends
  // on. Nothing without a topology.
  std::optional<Names> downstream_of(const Names& replaced) const;

 private:
  bool is_wanted(const Part& part) const;

  Findings findings_;  // The topology points to it.
  std::optional<topology::Topology> topology_;
  topology::FamilyTable table_;
  const BuildSettings& settings_;
  Names families_;
  std::vector<Component> components_;
  std::vector<Pattern> includes_;
  std::vector<Pattern> excludes_;
  topology::NameSet tested_;
  topology::NameSet needed_;  // If empty, all.
};

}  // namespace anyccl::release::bisect
