// Finds a stage's path in text, however that begins: as a label, a flag, or a relative or absolute path.
#pragma once

#include "release/snapshot/settings.hpp"
#include "release/snapshot/site.hpp"

namespace anyccl::release::snapshot {

bool is_path_character(char c);

// Makes the files of one stage those of another.
class StageRenamer {
 public:
  StageRenamer(const Site& site, const Settings& settings, std::string from, std::string to);

  // `path` is the file's, below `destination`. Returns whether anything changed.
  bool rename_in(const std::string& destination, const std::string& path, std::string& text) const;

 private:
  bool leads_to_root(std::string_view lead, char next, const std::string& file) const;
  bool was_written_by_rule(std::string_view text, size_t at, const std::string& path) const;

  struct Surrounding {
    const Globs* files;
    std::string before;
    std::string after;
  };

  std::string from_;
  std::string to_;
  Names root_parts_;
  std::vector<Surrounding> surroundings_;
};

}  // namespace anyccl::release::snapshot
