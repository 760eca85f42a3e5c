// The types that describe a commit's build, or why it has none.
#pragma once

#include "release/artifact/name.hpp"
#include "release/store/github.hpp"
#include "release/store/store.hpp"

namespace anyccl::release::bisect {

// One archive, file or folder of a build.
struct BuildPart {
  enum class Kind { archive, file, folder };

  Kind kind;
  store::StoredFile file;               // For a folder, the name is its whole path.
  std::shared_ptr<store::Store> store;  // Null for a folder.
  std::optional<artifact::ArtifactName> artifact = {};
};

using BuildParts = std::vector<BuildPart>;

struct Build {
  std::string location;
  BuildParts parts = {};
  std::optional<store::WorkflowRun> run = {};
};

// The reason why a commit has no result.
struct Gap {
  enum class Kind { no_build, not_fetched, not_built, skipped };

  Kind kind;
  std::string reason;
};

class BuildUnavailable : public std::runtime_error {
 public:
  BuildUnavailable(Gap::Kind kind, const std::string& reason) : std::runtime_error(reason), kind_(kind) {}
  Gap gap() const { return {kind_, what()}; }

 private:
  Gap::Kind kind_;
};

template <class... Words>
[[noreturn]] void no_build(const Words&... reason) {
  throw BuildUnavailable(Gap::Kind::no_build, base::concat(reason...));
}

// Returns the names of the artifacts among the parts, in their order and without repeats.
inline Names artifacts_in(const BuildParts& parts) {
  Names names;
  for (const BuildPart& part : parts) {
    if (part.artifact) add_new(names, {part.artifact->name});
  }
  return names;
}

inline bool are_all_artifacts(const BuildParts& parts) {
  return std::ranges::all_of(parts, [](const BuildPart& part) { return part.artifact.has_value(); });
}

}  // namespace anyccl::release::bisect
