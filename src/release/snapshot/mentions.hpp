// Finds and renames the mentions of a stage in text. A mention is a path that leads to the stage, or a place where a
// rewrite rule has written the stage's name.
#pragma once

#include "release/snapshot/layout.hpp"
#include "release/snapshot/record.hpp"

namespace anyccl::release::snapshot {

bool is_path_character(char c);

// Returns a hash of the text on either side of a stage's name, within its line. With it, the place can be found again
// after the file is patched.
std::string surroundings_of(std::string_view text, size_t start, size_t end);

// Rewrites the files of one stage so that they refer to another.
class StageRenamer {
 public:
  StageRenamer(const Layout& layout, const StageRecord& record, std::string from, std::string to);

  // Returns whether the text has changed. `path` is the file's path, relative to the destination.
  bool rename_in(const std::string& path, std::string& text) const;

 private:
  bool leads_to_root(std::string_view lead, char next, const std::string& path) const;
  bool may_lead_to_top(std::string_view lead) const;

  const StageRecord& record_;
  std::string from_;
  std::string to_;
  std::string top_name_;
  Names root_parts_;
};

}  // namespace anyccl::release::snapshot
