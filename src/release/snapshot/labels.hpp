// Points Buck's and Bazel's labels and include paths at a stage.
#pragma once

#include "release/snapshot/settings.hpp"
#include "release/snapshot/site.hpp"
#include "release/snapshot/starlark.hpp"

namespace anyccl::release::snapshot {

// The part of the repository in which labels begin with //.
struct Cell {
  // The one around the source: as the first rule for labels says, or else by the file that marks its root.
  static Cell around(const Site& site, const Settings& settings, const LabelRule* rule = nullptr);

  // Of the source and of the snapshots root. Refuses if either lies outside it.
  std::pair<std::string, std::string> packages_of(const Site& site, const Settings& settings) const;
  // Each package path in a string that belongs to this cell: "a/b" of "//a/b:c" and "$(location cell//a/b)".
  std::vector<std::string_view> packages_in(std::string_view string) const;

  std::string root;
  Names names;
};

// Of the label with this `package`, which is a view of `string`.
std::string_view target_of(std::string_view string, std::string_view package);
// Whether that label is among `patterns` such as //a:b, //a or //a/...
bool is_kept(const Names& patterns, std::string_view string, std::string_view package);

class LabelEditor {
 public:
  LabelEditor(const Site& site, const Settings& settings, const LabelRule& rule, const std::string& stage);

  // `path` is below the destination. Both return how many edits they made.
  size_t point_labels(std::string& text) const;
  size_t add_include_path(const std::string& path, std::string& text);
  // Of `include_in`.
  Names lists_not_found() const;

 private:
  std::vector<Edit> edits_of_rule(const std::string& path, const std::vector<Token>& tokens, size_t index) const;

  const LabelRule& rule_;
  Cell cell_;
  std::string destination_;
  std::string source_package_;
  std::string root_package_;
  std::string stage_package_;
  std::string include_flag_;
  Names lists_found_;
};

}  // namespace anyccl::release::snapshot
