#pragma once

#include <memory>

#include "release/support/lists.hpp"

namespace re2 {
class RE2;
}

namespace anyccl::release {

class Regex {
 public:
  // Compiles a regular expression in RE2's syntax, and throws if it is invalid.
  explicit Regex(const std::string& expression);
  // The same, but ^ and $ match at the ends of each line, and a dot does not match a line end.
  static Regex by_lines(const std::string& expression);
  // Matches a whole path by any of TheRock's globs: `*` and `?` stay within a name, and `**` spans folders.
  static Regex of_globs(const Names& globs);

  bool is_found_in(std::string_view text) const;
  // Returns what the first group matches, for each match in the text.
  Names captures_in(std::string_view text) const;
  // The same, as parts of `text`, so that what surrounds them can be seen.
  std::vector<std::string_view> captured_parts_of(std::string_view text) const;
  // Returns what each group matches in the first match. It is empty if there is no match.
  Names groups_in(std::string_view text) const;
  size_t groups() const;
  // Replaces every match, and returns how many there were. \1 in `replacement` stands for the first group.
  size_t replace_in(std::string& text, const std::string& replacement) const;
  // Throws if the replacement refers to a group that the expression lacks.
  void check_replacement(const std::string& replacement) const;

 private:
  std::shared_ptr<const re2::RE2> compiled_;
};

}  // namespace anyccl::release
