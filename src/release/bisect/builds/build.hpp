// What CI has made of a commit, and why there may be nothing.
#pragma once

#include "release/artifact/name.hpp"
#include "release/store/github.hpp"
#include "release/store/store.hpp"

namespace anyccl::release::bisect {

struct Part {
  enum class Kind { archive, file, folder };

  Kind kind;
  store::StoredFile file;               // A folder's name is its whole path.
  std::shared_ptr<store::Store> store;  // None for a folder.
  std::optional<artifact::ArtifactName> artifact = {};
};

using Parts = std::vector<Part>;

struct Build {
  std::string location;
  Parts parts = {};
  std::optional<store::Run> run = {};
};

// Why a commit has no result.
struct Gap {
  enum class Kind { no_build, not_fetched, not_built, skipped };

  Kind kind;
  std::string reason;
};

class Missing : public std::runtime_error {
 public:
  Missing(Gap::Kind kind, const std::string& reason) : std::runtime_error(reason), kind_(kind) {}
  Gap gap() const { return {kind_, what()}; }

 private:
  Gap::Kind kind_;
};

template <class... Words>
[[noreturn]] void no_build(const Words&... reason) {
  throw Missing(Gap::Kind::no_build, base::concat(reason...));
}

// Each once, in their order.
inline Names artifacts_in(const Parts& parts) {
  Names names;
  for (const Part& part : parts) {
    if (part.artifact) add_new(names, {part.artifact->name});
  }
  return names;
}

inline bool are_all_artifacts(const Parts& parts) {
  return std::ranges::all_of(parts, [](const Part& part) { return part.artifact.has_value(); });
}

}  // namespace anyccl::release::bisect
