#pragma once

#include <cstdint>
#include <memory>

#include "release/input/findings.hpp"

namespace anyccl::release {

// A table of a TOML file, read by type and in the order of the file. A value of the wrong type is a finding, and then
// counts as absent. An absent table is empty.
class TomlTable {
 public:
  // What cannot be read is one finding, and an empty table that takes no more. `findings` must outlive all the tables.
  static TomlTable read(const std::string& path, Findings& findings);
  static TomlTable parse(std::string_view text, const std::string& origin, Findings& findings);

  const std::string& name() const { return name_; }
  Names keys() const;
  bool has(std::string_view key) const;
  bool has_table(std::string_view key) const;

  std::optional<std::string> text(std::string_view key) const;
  std::optional<bool> flag(std::string_view key) const;
  std::optional<int64_t> number(std::string_view key) const;
  Names list(std::string_view key) const;
  Names text_or_list(std::string_view key) const;
  // True or false, if that is what the key holds. Any other type is no finding.
  std::optional<bool> flag_if_so(std::string_view key) const;
  TomlTable table(std::string_view key) const;
  std::vector<TomlTable> tables() const;
  std::vector<TomlTable> list_of_tables(std::string_view key) const;

  // Of a key, or of the `item` in its list; failing those, of the table.
  Place place(std::string_view key = {}, std::string_view item = {}) const;
  void report(Severity severity, const std::string& message, std::string_view key = {},
              std::string_view item = {}) const;
  // A key that looks like a misspelling is an error; any other that is not known has the severity given.
  void expect_keys(const Names& known, Severity otherwise = Severity::error) const;
  // Refuses a `version` that is newer than this program's.
  void expect_version(int64_t newest) const;

 private:
  struct Node;
  TomlTable(std::shared_ptr<const Node> node, std::string name) : node_(std::move(node)), name_(std::move(name)) {}
  static TomlTable unreadable(const Place& place, const std::string& why, Findings& findings);
  template <class Value>
  std::optional<Value> value(std::string_view key, const char* expected) const;

  std::shared_ptr<const Node> node_;
  std::string name_;
};

}  // namespace anyccl::release
