// Points Buck's and Bazel's labels and include paths at a stage.
#pragma once

#include "release/snapshot/layout.hpp"
#include "release/snapshot/settings.hpp"
#include "release/snapshot/starlark.hpp"

namespace anyccl::release::snapshot {

// A cell is the part of the repository whose root is what // means in a label.
struct Cell {
  // Returns the cell around the source. Its root is what the first rule for labels says, or else the folder with the
  // file that marks one.
  static Cell around(const Layout& layout, const SnapshotSettings& settings, const LabelRule* rule = nullptr);

  // Returns the package paths of the source and of the snapshots root. Throws if either lies outside the cell.
  std::pair<std::string, std::string> packages_of(const Layout& layout, const SnapshotSettings& settings) const;
  // Returns the package path of each label of this cell in a string, such as "a/b" for "//a/b:c" or "$(location
  // cell//a/b)".
  std::vector<std::string_view> packages_in(std::string_view string) const;

  std::string root;
  Names names;
};

// Returns the target's name in a label. `package` is the label's package path, and must be a view of `string`.
std::string_view target_of(std::string_view string, std::string_view package);
// Returns whether that label matches one of `patterns`, such as //a:b, //a or //a/...
bool is_kept(const Names& patterns, std::string_view string, std::string_view package);

class LabelEditor {
 public:
  LabelEditor(const Layout& layout, const SnapshotSettings& settings, const LabelRule& rule, const std::string& stage);

  // Both return how many edits they made. `path` is relative to the destination.
  size_t point_labels(std::string& text) const;
  size_t add_include_path(const std::string& path, std::string& text);
  // Returns the lists of `include_in` that no build file has set so far.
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
