#pragma once

#include <cstdint>
#include <memory>

#include "release/input/findings.hpp"

namespace anyccl::release {

// A table of a TOML file, with typed accessors that keep the order of the file. A value of the wrong type is reported
// as a finding, and then counts as absent. An absent table is empty.
class TomlTable {
 public:
  // A file that cannot be read or parsed gives one finding, and an empty table that reports no further ones. `findings`
  // must outlive all the tables.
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
  // Returns the value if it is a boolean. Unlike flag(), it reports no finding for another type.
  std::optional<bool> flag_if_so(std::string_view key) const;
  TomlTable table(std::string_view key) const;
  std::vector<TomlTable> tables() const;
  std::vector<TomlTable> list_of_tables(std::string_view key) const;

  // Returns the location of a key, or of `item` in that key's list. If neither exists, it is that of the table.
  FileLocation place(std::string_view key = {}, std::string_view item = {}) const;
  void report(Severity severity, const std::string& message, std::string_view key = {},
              std::string_view item = {}) const;
  // Reports keys that are not `known`. One that looks like a misspelling is an error, and any other has the severity
  // `otherwise`.
  void expect_keys(const Names& known, Severity otherwise = Severity::error) const;
  // Throws if the key `version` is newer than this program understands.
  void expect_version(int64_t newest) const;

 private:
  struct Node;
  TomlTable(std::shared_ptr<const Node> node, std::string name) : node_(std::move(node)), name_(std::move(name)) {}
  static TomlTable unreadable(const FileLocation& place, const std::string& why, Findings& findings);
  template <class Value>
  std::optional<Value> value(std::string_view key, const char* expected) const;

  std::shared_ptr<const Node> node_;
  std::string name_;
};

}  // namespace anyccl::release
