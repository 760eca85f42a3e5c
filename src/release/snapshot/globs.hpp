// Which files a snapshot takes.
#pragma once

#include "release/support/pattern.hpp"

namespace anyccl::release::snapshot {

// As a line of .gitignore: a name matches at any depth, a path with a slash from the top, and a folder with all in it.
class Glob {
 public:
  explicit Glob(std::string text);

  const std::string& text() const { return text_; }
  // `path` is a file's, or a folder's with a slash at its end.
  bool matches(std::string_view path) const { return pattern_.is_found_in(path); }
  bool may_match_below(const std::string& folder) const;

 private:
  std::string text_;
  Pattern pattern_;
};

using Globs = std::vector<Glob>;

bool any_matches(const Globs& globs, std::string_view path);

// All paths are below the source folder.
struct Selection {
  bool takes(const std::string& file) const;
  bool may_take_below(const std::string& folder) const;

  Globs include;  // If there is none, everything.
  Globs exclude;
  std::optional<std::string> snapshots_root = {};  // If that lies inside the source.
};

}  // namespace anyccl::release::snapshot
