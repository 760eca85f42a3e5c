// Where text names a stage: in its path, however that begins, and where a rule has written it.
#pragma once

#include "release/snapshot/record.hpp"
#include "release/snapshot/site.hpp"

namespace anyccl::release::snapshot {

bool is_path_character(char c);

// A hash of the text on either side of a stage's name, in its line. It finds the place again in a patched file.
std::string surroundings_of(std::string_view text, size_t start, size_t end);

// Makes the files of one stage those of another.
class StageRenamer {
 public:
  StageRenamer(const Site& site, const Record& record, std::string from, std::string to);

  // `path` is the file's, below the destination. Returns whether anything changed.
  bool rename_in(const std::string& path, std::string& text) const;

 private:
  bool leads_to_root(std::string_view lead, char next, const std::string& path) const;
  bool may_lead_to_top(std::string_view lead) const;

  const Record& record_;
  std::string from_;
  std::string to_;
  std::string top_name_;
  Names root_parts_;
};

}  // namespace anyccl::release::snapshot
