// Faults in the files that users write, gathered so that all can be reported at once.
#pragma once

#include <optional>

#include "release/support/lists.hpp"

namespace anyccl::release {

// In rising order. Work can go on after an error, but not with a value that is unusable.
enum class Severity { warning, error, unusable };

struct Place {
  std::string file;
  unsigned line = 0;  // None for a file that cannot be read, whose finding names it.
};

struct Finding {
  Severity severity;
  Place place;
  std::string message;
};

using Findings = std::vector<Finding>;

// "FILE:LINE: ", or nothing.
std::string lead_of(const Place& place);

// Refuses with the first finding that is as grave as `least`.
void refuse_findings(const Findings& findings, Severity least);

// The one of `known` that `typed` is likely a misspelling of.
std::optional<std::string> closest(std::string_view typed, const Names& known);
// "; did you mean 'x'?", or nothing.
std::string suggest(std::string_view typed, const Names& known);

}  // namespace anyccl::release
