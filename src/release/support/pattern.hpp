#pragma once

#include <memory>

#include "release/support/lists.hpp"

namespace re2 {
class RE2;
}

namespace anyccl::release {

class Pattern {
 public:
  // A regular expression in RE2's syntax. Refuses any other.
  explicit Pattern(const std::string& expression);
  // The same, with ^ and $ at the ends of each line, and a dot that stays within one.
  static Pattern by_lines(const std::string& expression);
  // Matches a whole path by any of TheRock's globs: `*` and `?` stay within a name, and `**` spans folders.
  static Pattern of_globs(const Names& globs);

  bool is_found_in(std::string_view text) const;
  // What the first group matches, each time that the pattern is found.
  Names captures_in(std::string_view text) const;
  // What each group matches, the first time that it is found.
  Names groups_in(std::string_view text) const;
  size_t groups() const;
  // \1 in `replacement` is the first group. Returns how often it was found.
  size_t replace_in(std::string& text, const std::string& replacement) const;
  // Refuses a replacement that names a group which the pattern lacks.
  void check_replacement(const std::string& replacement) const;

 private:
  std::shared_ptr<const re2::RE2> compiled_;
};

}  // namespace anyccl::release
