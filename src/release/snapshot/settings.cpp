#include "release/snapshot/settings.hpp"

#include <fmt/core.h>

#include "release/input/toml_table.hpp"
#include "release/support/error.hpp"
#include "release/support/json_string.hpp"

namespace anyccl::release::snapshot {
namespace {

constexpr int kSettingsVersion = 1;

// Runs `action`, and puts the key's file and line in front of any error that it throws.
template <class Action>
auto at_key(const TomlTable& table, std::string_view key, Action action, std::string_view item = {}) {
  const FileLocation place = table.place(key, item);
  return with_context(base::concat(place.file, ":", place.line), action);
}

Globs read_globs(const TomlTable& table, std::string_view key) {
  Globs globs;
  for (const std::string& text : table.text_or_list(key)) at_key(table, key, [&] { globs.emplace_back(text); }, text);
  return globs;
}

std::optional<std::string> read_folder(const TomlTable& table, std::string_view key) {
  const std::optional<std::string> text = table.text(key);
  std::optional<std::string> path = text && !text->empty() ? normal_path(*text) : std::nullopt;
  if (text && !path)
    table.report(Severity::error, base::concat(key, " must be a path from the top of the repository, or \".\""), key);
  return path;
}

LabelRule read_label_rule(const TomlTable& table) {
  table.expect_keys({"kind", "files", "cell", "cell_root", "keep", "include_in"});
  if (table.text("kind") != "labels") table.report(Severity::error, "the only kind is \"labels\"", "kind");
  LabelRule rule{read_folder(table, "cell_root"), table.text_or_list("cell"), table.text_or_list("keep"), {}};
  if (table.has("include_in")) rule.include_in = table.text_or_list("include_in");
  for (const std::string& label : rule.keep) {
    if (label.find("//") == std::string::npos)
      table.report(Severity::error, "'" + label + "' is no label", "keep", label);
  }
  return rule;
}

TextRule read_text_rule(const TomlTable& table) {
  table.expect_keys({"files", "literal", "regex", "replace"});
  TextRule rule{table.text("literal").value_or(""), std::nullopt, table.text("replace").value_or("")};
  const std::string regex = table.text("regex").value_or("");
  if (rule.literal.empty() == regex.empty() || !table.has("replace"))
    table.report(Severity::error, "a rule has either literal or regex, and replace; or kind = \"labels\"");
  if (!regex.empty()) {
    const Regex pattern = at_key(table, "regex", [&] { return Regex::by_lines(regex); });
    at_key(table, "replace", [&] { pattern.check_replacement(rule.replacement); });
    rule.regex = pattern;
  }
  return rule;
}

void read_gate(const TomlTable& top, SnapshotSettings& settings) {
  const TomlTable gate = top.table("gate");
  gate.expect_keys({"command", "timeout"});
  settings.gate = gate.text("command").value_or("");
  settings.gate_timeout = static_cast<double>(gate.number("timeout").value_or(0));
  if (settings.gate_timeout < 0) gate.report(Severity::error, "timeout is in seconds, or 0 for none", "timeout");
  for (const TomlTable& table : top.table("variants").tables()) {
    GateVariant& variant = settings.variants.emplace_back(GateVariant{table.name(), {}});
    for (const std::string& key : table.keys()) {
      if (key.empty() || key.find('=') != std::string::npos)
        table.report(Severity::error, "'" + key + "' cannot be the name of a variable", key);
      variant.environment[key] = table.text(key);
    }
  }
}

// TOML accepts the strings and arrays of JSON.
std::string toml_line(std::string_view key, const std::string& value) {
  return fmt::format("{} = {}\n", key, json_string(value));
}
std::string toml_line(std::string_view key, const Names& values) {
  return fmt::format("{} = {}\n", key, json_string_list(values, ", "));
}

Names texts_of(const Globs& globs) {
  Names texts;
  for (const Glob& glob : globs) texts.push_back(glob.text());
  return texts;
}

}  // namespace

std::optional<SnapshotSettings> SnapshotSettings::read(const fs::path& path) {
  if (!fs::exists(fs::symlink_status(path))) return std::nullopt;
  Findings findings;
  const TomlTable top = TomlTable::read(path, findings);
  top.expect_version(kSettingsVersion);
  top.expect_keys({"version", "source", "destination", "include", "exclude", "rewrite", "gate", "variants"});
  if (!top.has("source")) top.report(Severity::error, "it needs a source, the folder that is frozen");
  SnapshotSettings settings;
  settings.source = read_folder(top, "source").value_or("");
  if (const std::optional<std::string> destination = top.text("destination"))
    settings.destination = at_key(top, "destination", [&] { return checked_destination(*destination); });
  settings.include = read_globs(top, "include");
  settings.exclude = read_globs(top, "exclude");
  for (const TomlTable& table : top.list_of_tables("rewrite")) {
    RewriteRule& rule = settings.rules.emplace_back();
    rule.place = base::concat(table.place().file, ":", table.place().line);
    rule.files = read_globs(table, "files");
    rule.edit = table.has("kind") ? decltype(rule.edit)(read_label_rule(table)) : read_text_rule(table);
  }
  read_gate(top, settings);
  throw_on_findings(findings, Severity::error);
  return settings;
}

std::string SnapshotSettings::text() const {
  std::string text = "# What `anyccl snapshot create` freezes.\n" + fmt::format("version = {}\n", kSettingsVersion) +
                     "\n# From the top of the repository.\n" + toml_line("source", source.empty() ? "." : source) +
                     "# Inside each stage: the last part of the source, or its whole path.\n" +
                     toml_line("destination", destination) +
                     "\n# Patterns as in .gitignore. With no include, everything is taken.\n" +
                     toml_line("include", texts_of(include)) + toml_line("exclude", texts_of(exclude));
  for (const RewriteRule& rule : rules) {
    const LabelRule* const labels = std::get_if<LabelRule>(&rule.edit);
    if (labels == nullptr) continue;
    text += "\n[[rewrite]]\nkind = \"labels\"\n";
    if (labels->cell_root) text += toml_line("cell_root", labels->cell_root->empty() ? "." : *labels->cell_root);
    if (!labels->cells.empty()) text += toml_line("cell", labels->cells);
    if (!labels->keep.empty()) text += toml_line("keep", labels->keep);
    if (labels->include_in) text += toml_line("include_in", *labels->include_in);
  }
  if (!rules.empty()) return text;
  return text + R"(
# Rewrites point the frozen build files at the stage:
#
# [[rewrite]]
# kind = "labels"  # Buck's and Bazel's.
#
# [[rewrite]]
# files = ["CMakeLists.txt"]
# literal = "lib/include"  # Or regex.
# replace = "lib/snapshots/{stage}/lib/include"
)";
}

std::string checked_destination(const std::string& given) {
  const std::string path = normal_path(given).value_or("");
  if (!is_plain_path(path) || has(kOwnFiles, path.substr(0, path.find('/'))))
    throw_error("the destination must be a folder inside the stage, not '", given, "'");
  return path;
}

}  // namespace anyccl::release::snapshot
