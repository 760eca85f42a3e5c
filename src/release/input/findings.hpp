// Faults in the files that users write, gathered so that all can be reported at once.
#pragma once

#include <optional>

#include "release/support/lists.hpp"

namespace anyccl::release {

// In rising order. Work can go on after an error, but not with a value that is unusable.
enum class Severity { warning, error, unusable };

struct FileLocation {
  std::string file;
  unsigned line = 0;  // 0 if the file cannot be read. The finding's message then names the file.
};

struct Finding {
  Severity severity;
  FileLocation place;
  std::string message;
};

using Findings = std::vector<Finding>;

// Returns "FILE:LINE: ", or an empty string if there is no line.
std::string location_prefix(const FileLocation& place);

// Throws with the first finding that is at least as severe as `least`, if there is one.
void throw_on_findings(const Findings& findings, Severity least);

// Returns the name among `known` of which `typed` is probably a misspelling.
std::optional<std::string> closest(std::string_view typed, const Names& known);
// Returns "; did you mean 'x'?", or an empty string if no name is close.
std::string suggest(std::string_view typed, const Names& known);

}  // namespace anyccl::release
