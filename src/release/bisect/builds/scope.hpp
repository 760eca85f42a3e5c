#pragma once

#include "release/bisect/builds/build.hpp"
#include "release/bisect/settings/settings.hpp"
#include "release/support/regex.hpp"
#include "release/topology/families.hpp"
#include "release/topology/topology.hpp"

namespace anyccl::release::bisect {

// Decides which parts of a build the test needs, from the GPU families, the components and the topology.
class TestScope {
 public:
  struct Component {
    std::string name;
    std::string artifact;
  };

  explicit TestScope(const BuildSettings& settings);
  TestScope(const TestScope&) = delete;
  TestScope& operator=(const TestScope&) = delete;

  const Names& families() const { return families_; }
  const std::vector<Component>& components() const { return components_; }
  // Returns a text that is equal for two scopes that select the same parts.
  std::string describe() const;
  // Returns the `groups` for Store::list.
  Names index_groups() const;
  // If no family was asked for, takes the one that these parts have code for. Throws if they have code for several.
  void infer_family(const BuildParts& parts);

  // Returns the parts that the test needs. Throws BuildUnavailable if they have GPU code, but none for a family that
  // was asked for.
  BuildParts select(BuildParts parts) const;
  // Returns the artifacts that the test needs and that depend on one of `replaced`, each after its dependencies. The
  // replaced ones are not among them. Returns nothing if there is no topology.
  std::optional<Names> downstream_of(const Names& replaced) const;

 private:
  bool is_wanted(const BuildPart& part) const;

  Findings findings_;  // The topology refers to this, so it must be declared first.
  std::optional<topology::Topology> topology_;
  topology::FamilyTable table_;
  const BuildSettings& settings_;
  Names families_;
  std::vector<Component> components_;
  std::vector<Regex> includes_;
  std::vector<Regex> excludes_;
  topology::NameSet tested_;
  topology::NameSet needed_;  // If this is empty, all artifacts are needed.
};

}  // namespace anyccl::release::bisect
