// snapshot.toml.
#pragma once

#include <variant>

#include "release/process/logged_run.hpp"
#include "release/snapshot/globs.hpp"
#include "release/snapshot/paths.hpp"

namespace anyccl::release::snapshot {

inline const std::string kSettingsFile = "snapshot.toml";

struct TextRule {
  std::string literal;
  std::optional<Pattern> regex;  // In place of the literal.
  std::string replacement;
};

struct LabelRule {
  std::optional<std::string> cell_root;  // The folder at which // begins.
  Names cells;                           // The names that this cell has in labels.
  Names keep;                            // Labels that stay at HEAD.
  std::optional<Names> include_in;       // Lists of flags. Without it, every C++ rule gets the stage's include path.
};

struct Rule {
  std::string place;  // "FILE:LINE".
  Globs files;        // If there is none: all for a text rule, and Buck's and Bazel's for labels.
  std::variant<TextRule, LabelRule> edit;
};

struct Variant {
  std::string name;
  Variables environment;
};

struct Settings {
  // Nothing if there is no such file.
  static std::optional<Settings> read(const fs::path& path);
  // For first use. Of the rules it writes only those for labels, and nothing of the gate.
  std::string text() const;

  std::string source;  // From the top of the repository.
  std::string destination;
  Globs include;
  Globs exclude;
  std::vector<Rule> rules;
  std::string gate;
  double gate_timeout = 0;
  std::vector<Variant> variants;
};

// Refuses what would not stay inside a stage, or would collide with its own files.
std::string checked_destination(const std::string& given);

}  // namespace anyccl::release::snapshot
