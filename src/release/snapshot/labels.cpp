#include "release/snapshot/labels.hpp"

#include "base/files.hpp"
#include "release/support/error.hpp"
#include "release/support/json_string.hpp"

namespace anyccl::release::snapshot {
namespace {

constexpr std::array kWorkspaceFiles = {"WORKSPACE", "WORKSPACE.bazel", "MODULE.bazel"};
constexpr std::string_view kLabelEnds = "\"' \t\r\n)]},;\\";

bool is_cell_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '-' || c == '.';
}

bool is_workspace(const fs::path& folder) {
  return std::ranges::any_of(kWorkspaceFiles, [&](const char* name) { return fs::exists(folder / name); });
}

// Returns the names that a cell may have in labels: that of its folder, and those that its own files declare.
Names names_of_cell(const fs::path& folder) {
  static const Regex in_buckconfig = Regex::by_lines(R"(^\s*([\w.-]+)\s*=\s*\./?\s*$)");
  static const Regex in_workspace(R"re((?:^|\n)(?:module|workspace)\([^)]*?\bname\s*=\s*"([^"]+)")re");
  Names names = {folder.filename()};
  add_new(names, in_buckconfig.captures_in(base::read_file(folder / ".buckconfig").value_or("")));
  for (const char* file : kWorkspaceFiles)
    add_new(names, in_workspace.captures_in(base::read_file(folder / file).value_or("")));
  return names;
}

std::string_view text_after(std::string_view whole, std::string_view part) {
  return {part.data() + part.size(), whole.data() + whole.size()};
}

}  // namespace

Cell Cell::around(const Layout& layout, const SnapshotSettings& settings, const LabelRule* rule) {
  for (const RewriteRule& each : settings.rules) {
    if (rule == nullptr) rule = std::get_if<LabelRule>(&each.edit);
  }
  Cell cell{settings.source, rule != nullptr ? rule->cells : Names()};
  const auto is_root = [](const fs::path& folder) {
    return fs::exists(folder / ".buckconfig") || is_workspace(folder);
  };
  // Go up until the cell contains the snapshots too.
  while (!cell.root.empty() && !(is_root(layout.top / cell.root) && below(cell.root, layout.root_path.value_or(""))))
    cell.root = folder_of(cell.root);
  if (rule != nullptr && rule->cell_root) cell.root = *rule->cell_root;
  if (cell.names.empty()) cell.names = names_of_cell(layout.top / cell.root);
  return cell;
}

std::pair<std::string, std::string> Cell::packages_of(const Layout& layout, const SnapshotSettings& settings) const {
  const std::optional<std::string> source = below(root, settings.source);
  const std::optional<std::string> snapshots = layout.root_path ? below(root, *layout.root_path) : std::nullopt;
  if (!source || !snapshots)
    throw_error("labels can reach the source and the snapshots only if both lie in ", (layout.top / root).string());
  return {*source, *snapshots};
}

std::vector<std::string_view> Cell::packages_in(std::string_view string) const {
  std::vector<std::string_view> packages;
  for (size_t at = string.find("//"); at != std::string_view::npos; at = string.find("//", at + 2)) {
    size_t start = at;
    while (start > 0 && is_cell_character(string[start - 1])) --start;
    // Skip a // that is part of a URL or a path.
    if (start > 0 && (string[start - 1] == ':' || string[start - 1] == '/')) continue;
    if (start < at && !has(names, string.substr(start, at - start))) continue;
    const std::string_view rest = string.substr(at + 2);
    const std::string_view package = rest.substr(0, std::min(rest.find_first_of(kLabelEnds), rest.find(':')));
    // Skip Bazel's built-in packages, and a // that begins a comment in a command.
    const bool is_no_package = package.empty()
                                   ? !rest.starts_with(':')
                                   : has({"visibility", "conditions", "external", "command_line_option"}, package);
    if (!is_no_package) packages.push_back(package);
  }
  return packages;
}

std::string_view target_of(std::string_view string, std::string_view package) {
  const std::string_view rest = text_after(string, package);
  return rest.starts_with(':') ? rest.substr(1, rest.find_first_of(kLabelEnds) - 1) : last_part(package);
}

bool is_kept(const Names& patterns, std::string_view string, std::string_view package) {
  const std::string_view target = target_of(string, package);
  return std::ranges::any_of(patterns, [&](std::string_view pattern) {
    pattern.remove_prefix(pattern.find("//") + 2);
    if (last_part(pattern) == "...") return below(folder_of(pattern), package).has_value();
    const size_t colon = pattern.find(':');
    return pattern.substr(0, colon) == package &&
           (colon == std::string_view::npos || pattern.substr(colon + 1) == target);
  });
}

LabelEditor::LabelEditor(const Layout& layout, const SnapshotSettings& settings, const LabelRule& rule,
                         const std::string& stage)
    : rule_(rule), cell_(Cell::around(layout, settings, &rule)), destination_(settings.destination) {
  std::tie(source_package_, root_package_) = cell_.packages_of(layout, settings);
  stage_package_ = joined(joined(root_package_, stage), destination_);
  // Buck runs the compiler at the top of the repository, and Bazel at that of its workspace.
  const std::string root = is_workspace(layout.top / cell_.root) ? root_package_ : joined(cell_.root, root_package_);
  include_flag_ = json_string("-I" + joined(root, stage));
}

size_t LabelEditor::point_labels(std::string& text) const {
  const auto is_of_snapshots = [&](std::string_view package) {
    if (!root_package_.empty()) return below(root_package_, package).has_value();
    return below(kStable, package) || below(kLastStable, package);
  };
  std::vector<Edit> edits;
  for (const Token& token : tokens_of(text)) {
    if (token.kind != Token::Kind::string) continue;
    for (const std::string_view package : cell_.packages_in(token.text)) {
      const std::optional<std::string> rest = below(source_package_, package);
      if (!rest || is_of_snapshots(package) || is_kept(rule_.keep, token.text, package)) continue;
      std::string pointed = joined(stage_package_, *rest);
      if (package.ends_with('/') && !pointed.ends_with('/')) pointed += '/';
      // //a/b is short for //a/b:b.
      const bool is_short = !package.empty() && !text_after(token.text, package).starts_with(':');
      if (is_short && last_part(pointed) != last_part(package)) pointed.append(":").append(last_part(package));
      edits.push_back({package, pointed});
    }
  }
  text = with_edits(text, edits);
  return edits.size();
}

std::vector<Edit> LabelEditor::edits_of_rule(const std::string& path, const std::vector<Token>& tokens,
                                             size_t index) const {
  static const Regex kinds("^(cc|cxx|cpp|cuda|hip)_(library|binary|test|unittest)$");
  const Token& kind = tokens[index];
  if (kind.kind != Token::Kind::word || index + 2 >= tokens.size() || tokens[index + 1].text != "(" ||
      !kinds.is_found_in(kind.text))
    return {};
  // Bazel's `includes` and Buck's exported flags both also apply to whatever depends on a library.
  const bool is_bazel = last_part(path).starts_with("BUILD");
  const std::string name = is_bazel                         ? "includes"
                           : kind.text.ends_with("library") ? "exported_preprocessor_flags"
                                                            : "preprocessor_flags";
  const std::string up = base::join(Names(base::split(joined(destination_, folder_of(path)), '/').size(), ".."), "/");
  const std::string item = is_bazel ? json_string(up) : include_flag_;
  size_t end = index + 2;
  for (; end < tokens.size() && tokens[end].depth > kind.depth; ++end) {
    if (tokens[end].depth == kind.depth + 1 && tokens[end].text == name && is_assigned(tokens, end))
      return put_first(tokens, end, item);
  }
  const Token& last = tokens[end - 1];
  const std::string argument = name + " = [" + item + "]";
  if (last.text == "(") return {{last.text.substr(1), argument}};
  const std::string_view indent = end < tokens.size() && tokens[end].starts_line ? "\n    " : " ";
  if (last.text == ",") return {{last.text.substr(1), base::concat(indent, argument, ",")}};
  return {{last.text.substr(last.text.size()), base::concat(",", indent, argument)}};
}

size_t LabelEditor::add_include_path(const std::string& path, std::string& text) {
  const std::vector<Token> tokens = tokens_of(text);
  std::vector<Edit> edits;
  for (size_t i = 0; i < tokens.size(); ++i) {
    std::vector<Edit> more;
    if (!rule_.include_in) {
      // Rules in macros are skipped, because a macro does not know the folder that it is called in, or what its caller
      // passes.
      if (!path.ends_with(".bzl")) more = edits_of_rule(path, tokens, i);
    } else if (is_assigned(tokens, i) && has(*rule_.include_in, tokens[i].text)) {
      add_new(lists_found_, {std::string(tokens[i].text)});
      more = put_first(tokens, i, include_flag_);
    }
    edits.insert(edits.end(), more.begin(), more.end());
  }
  text = with_edits(text, edits);
  return edits.size();
}

Names LabelEditor::lists_not_found() const {
  Names names = rule_.include_in.value_or(Names());
  std::erase_if(names, [&](const std::string& name) { return has(lists_found_, name); });
  return names;
}

}  // namespace anyccl::release::snapshot
