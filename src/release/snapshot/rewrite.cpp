#include "release/snapshot/rewrite.hpp"

#include "release/snapshot/labels.hpp"
#include "release/snapshot/mentions.hpp"
#include "release/support/error.hpp"

namespace anyccl::release::snapshot {
namespace {

// This stands in for the stage's name until all rules have run, so that the places where they wrote it can be recorded.
const std::string kStageMark = "\x1f\x1e\x1d";

size_t replace_text(const TextRule& rule, std::string& text) {
  const std::string replacement = base::replace_all(rule.replacement, "{stage}", kStageMark);
  if (rule.regex) return rule.regex->replace_in(text, replacement);
  if (text.find(rule.literal) == std::string::npos) return 0;
  text = base::replace_all(std::move(text), rule.literal, replacement);
  return 1;
}

// Returns a message if the rule matches nothing, and otherwise an empty string.
std::string apply_rule(const Layout& layout, const SnapshotSettings& settings, const RewriteRule& rule,
                       const std::string& stage, const fs::path& folder, FileListing& files,
                       std::set<std::string>& marked) {
  const TextRule* const text_rule = std::get_if<TextRule>(&rule.edit);
  std::optional<LabelEditor> labels;
  if (text_rule == nullptr) labels.emplace(layout, settings, std::get<LabelRule>(rule.edit), stage);
  size_t candidates = 0;
  size_t edits = 0;
  for (auto& [path, version] : files) {
    if (version.mode == FileMode::link) continue;
    if (rule.files.empty() ? labels && !is_starlark_file(path) : !any_matches(rule.files, path)) continue;
    std::optional<std::string> text = read_if_text(folder / path, version.mode);
    if (!text) continue;
    ++candidates;
    size_t made = labels ? labels->point_labels(*text) : replace_text(*text_rule, *text);
    if (labels) made += labels->add_include_path(path, *text);
    if (made > 0) version = write_content(folder / path, version.mode, *text);
    if (made > 0 && text->find(kStageMark) != std::string::npos) marked.insert(path);
    edits += made;
  }
  for (const Glob& glob : rule.files) {
    if (std::ranges::none_of(files, [&](const auto& file) { return glob.matches(file.first); }))
      return "'" + glob.text() + "' matches no file of the snapshot";
  }
  if (labels && !labels->lists_not_found().empty())
    return "no build file sets " + base::join(labels->lists_not_found(), " or ") + ", which include_in names";
  if (edits > 0) return "";
  return base::concat("the rule",
                      labels             ? " for labels"
                      : text_rule->regex ? ""
                                         : " for '" + text_rule->literal + "'",
                      " matches nothing in ", candidates, candidates == 1 ? " file" : " files");
}

// Replaces each mark with the stage's name, and returns the surroundings of those places.
Names name_stage(std::string& text, const std::string& stage) {
  std::vector<size_t> starts;
  for (size_t at = text.find(kStageMark); at != std::string::npos; at = text.find(kStageMark, at)) {
    text.replace(at, kStageMark.size(), stage);
    starts.push_back(at);
  }
  Names places;
  for (const size_t start : starts) add_new(places, {surroundings_of(text, start, start + stage.size())});
  return places;
}

}  // namespace

Rewriting apply_rules(const Layout& layout, const SnapshotSettings& settings, const std::string& stage,
                      const fs::path& folder, FileListing& files) {
  Rewriting result;
  std::set<std::string> marked;
  for (const RewriteRule& rule : settings.rules) {
    const std::string miss =
        with_context(rule.place, [&] { return apply_rule(layout, settings, rule, stage, folder, files, marked); });
    if (!miss.empty()) result.misses.push_back(rule.place + ": " + miss);
  }
  for (const std::string& path : marked) {
    FileVersion& version = files.at(path);
    std::string text = read_content(folder / path, version.mode);
    if (Names places = name_stage(text, stage); !places.empty()) result.named[path] = std::move(places);
    version = write_content(folder / path, version.mode, text);
  }
  return result;
}

}  // namespace anyccl::release::snapshot
