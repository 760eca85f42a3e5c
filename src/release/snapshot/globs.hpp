// Decides which files a snapshot takes.
#pragma once

#include <optional>

#include "release/support/regex.hpp"

namespace anyccl::release::snapshot {

// A pattern like a line of .gitignore. A name matches at any depth, and a path with a slash matches from the top. A
// pattern that matches a folder matches everything in it.
class Glob {
 public:
  explicit Glob(std::string text);

  const std::string& text() const { return text_; }
  // The path of a folder must end with a slash.
  bool matches(std::string_view path) const { return pattern_.is_found_in(path); }
  bool may_match_below(const std::string& folder) const;

 private:
  std::string text_;
  Regex pattern_;
};

using Globs = std::vector<Glob>;

bool any_matches(const Globs& globs, std::string_view path);

// All paths are relative to the source folder.
struct FileSelection {
  bool takes(const std::string& file) const;
  bool may_take_below(const std::string& folder) const;

  Globs include;  // If this is empty, everything is included.
  Globs exclude;
  std::optional<std::string> snapshots_root = {};  // Set if the snapshots root lies inside the source.
};

}  // namespace anyccl::release::snapshot
