// Reads and writes snapshot.toml.
#pragma once

#include <variant>

#include "release/process/logged_run.hpp"
#include "release/snapshot/globs.hpp"
#include "release/snapshot/paths.hpp"

namespace anyccl::release::snapshot {

inline const std::string kSettingsFile = "snapshot.toml";

struct TextRule {
  std::string literal;
  std::optional<Regex> regex;  // If this is set, it is used in place of the literal.
  std::string replacement;
};

struct LabelRule {
  std::optional<std::string> cell_root;  // The folder at which // begins.
  Names cells;                           // The names that this cell has in labels.
  Names keep;                            // Labels that keep pointing to the live source.
  // The lists of flags that get the stage's include path. By default, every C++ rule gets it.
  std::optional<Names> include_in;
};

struct RewriteRule {
  std::string place;  // "FILE:LINE".
  // If this is empty, a text rule applies to all files, and a rule for labels to Buck's and Bazel's.
  Globs files;
  std::variant<TextRule, LabelRule> edit;
};

struct GateVariant {
  std::string name;
  Variables environment;
};

struct SnapshotSettings {
  // Returns nothing if there is no such file.
  static std::optional<SnapshotSettings> read(const fs::path& path);
  // Returns the file to write on first use. It includes the rules for labels, but no other rules and no gate.
  std::string text() const;

  std::string source;  // Relative to the top of the repository.
  std::string destination;
  Globs include;
  Globs exclude;
  std::vector<RewriteRule> rules;
  std::string gate;
  double gate_timeout = 0;
  std::vector<GateVariant> variants;
};

// Returns the destination in its normal form. Throws if it would lie outside a stage, or collide with the stage's own
// files.
std::string checked_destination(const std::string& given);

}  // namespace anyccl::release::snapshot
