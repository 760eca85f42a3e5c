#include "release/snapshot/references.hpp"

#include "release/snapshot/labels.hpp"
#include "release/snapshot/mentions.hpp"
#include "release/support/parallel.hpp"

namespace anyccl::release::snapshot {
namespace {

bool has_includes(const std::string& path) {
  static const Names endings = {".c",  ".cc",  ".cpp", ".cxx", ".h",   ".hh", ".hpp", ".hxx",
                                ".cu", ".cuh", ".hip", ".inc", ".inl", ".in", ".S"};
  return has(endings, fs::path(path).extension().native());
}

bool is_build_script(std::string_view path) {
  static const Names names = {"CMakeLists.txt", "Makefile", "GNUmakefile", "makefile", "meson.build"};
  return has(names, last_part(path)) || path.ends_with(".cmake") || path.ends_with(".mk") || path.ends_with(".sh");
}

std::string_view line_around(std::string_view text, size_t at) {
  const size_t start = at == 0 ? 0 : text.rfind('\n', at - 1) + 1;
  return text.substr(start, text.find('\n', at) - start);
}

class ReferenceFinder {
 public:
  ReferenceFinder(const Layout& layout, const SnapshotSettings& settings, const SnapshotStage& stage)
      : layout_(layout), stage_(stage), source_(stage.record.source), cell_(Cell::around(layout, settings)) {
    for (const RewriteRule& rule : settings.rules) {
      if (const LabelRule* const labels = std::get_if<LabelRule>(&rule.edit)) add_new(kept_, labels->keep);
    }
  }

  std::vector<Reference> in(const std::string& path, FileMode mode) const {
    const bool is_build_file = is_starlark_file(path) || is_build_script(path);
    if (mode != FileMode::link && !is_build_file && !has_includes(path)) return {};
    const std::string text = read_if_text(stage_.file(path), mode).value_or("");
    if (mode == FileMode::link) return in_link(path, text);
    std::vector<Reference> found;
    const auto add = [&](const std::vector<std::string_view>& targets, bool is_live) {
      for (const std::string_view target : targets)
        found.push_back({path, static_cast<size_t>(std::count(text.data(), target.data(), '\n')) + 1,
                         std::string(target), is_live});
    };
    add(is_build_file ? in_build_file(path, text) : in_includes(path, text), true);
    if (is_starlark_file(path)) add(dangling_labels(text), false);
    return found;
  }

 private:
  fs::path final_folder(const std::string& path) const {
    return layout_.root / stage_.name / stage_.record.destination / folder_of(path);
  }

  bool is_live(const fs::path& path) const {
    const std::optional<std::string> from_top = normal_path(path.lexically_normal().lexically_relative(layout_.top));
    return from_top && below(source_, *from_top) && !(layout_.root_path && below(*layout_.root_path, *from_top));
  }

  // Tries the path both from the top of the repository and from the root of the cell.
  bool names_live_file(std::string_view path) const {
    std::error_code unreadable;
    return std::ranges::any_of(std::array{layout_.top / path, layout_.top / cell_.root / path},
                               [&](const fs::path& whole) { return is_live(whole) && fs::exists(whole, unreadable); });
  }

  bool is_frozen(const fs::path& path) const {
    std::error_code unreadable;
    return fs::exists(stage_.folder / path, unreadable);
  }

  std::vector<Reference> in_link(const std::string& path, const std::string& target) const {
    if (is_live(final_folder(path) / target)) return {{path, 0, target}};
    std::error_code unreadable;
    const bool has_moved_away = !normal_path(fs::path(folder_of(path)) / target) &&
                                fs::exists(layout_.top / source_ / folder_of(path) / target, unreadable) &&
                                !fs::exists((final_folder(path) / target).lexically_normal(), unreadable);
    return has_moved_away ? std::vector<Reference>{{path, 0, target, false}} : std::vector<Reference>();
  }

  // Returns the labels that point into the stage, but to a package or a file of macros that it lacks.
  std::vector<std::string_view> dangling_labels(std::string_view text) const {
    const fs::path own = layout_.root / stage_.name;
    std::vector<std::string_view> labels;
    for (const Token& token : tokens_of(text)) {
      for (const std::string_view package : cell_.packages_in(token.kind == Token::Kind::string ? token.text : "")) {
        const std::optional<std::string> inside = below(own.native(), (layout_.top / cell_.root / package).native());
        const std::string_view target = target_of(token.text, package);
        if (!inside || package.ends_with("...") || target.starts_with("__")) continue;
        if (!is_frozen(target.ends_with(".bzl") ? joined(*inside, target) : *inside))
          labels.emplace_back(package.data() - 2, target.data() + target.size());
      }
    }
    return labels;
  }

  std::vector<std::string_view> in_includes(const std::string& path, std::string_view text) const {
    std::vector<std::string_view> targets;
    for (size_t at = text.find('#'); at != std::string_view::npos; at = text.find('#', at + 1)) {
      const size_t word = text.find_first_not_of(" \t", at + 1);
      if (word == std::string_view::npos || !text.substr(word).starts_with("include")) continue;
      const std::string_view line = line_around(text, at);
      const size_t open = line.find_first_of("\"<");
      if (open == std::string_view::npos || !base::trim(line).starts_with('#')) continue;
      const std::string_view name = line.substr(open + 1, line.find_first_of("\">", open + 1) - open - 1);
      if (name.find("../") != std::string_view::npos
              ? is_live(final_folder(path) / name)
              : name.find(last_part(source_)) != std::string_view::npos && names_live_file(name) && !is_frozen(name) &&
                    !is_frozen(fs::path(stage_.record.destination) / folder_of(path) / name))
        targets.push_back(name);
    }
    return targets;
  }

  // Returns whether a word of a build file is a path into the live source. `before` is the part of its line before it.
  bool is_live_word(const std::string& path, std::string_view word, std::string_view before) const {
    static const Regex own_folder(R"((CURRENT_[A-Z]+_DIR|PROJECT_[A-Z]+_DIR|BINARY_DIR|PREFIX|DESTDIR)[})]$)");
    const bool is_flag = word.starts_with("-I") || word.starts_with("-L");
    if (is_flag) word.remove_prefix(2);
    const bool follows_variable = word.starts_with('/') && (before.ends_with('}') || before.ends_with(')'));
    if (follows_variable) word.remove_prefix(1);
    if (word.starts_with("../") || word.starts_with('/')) return is_live(final_folder(path) / word);
    // A word with no slash is more often the name of a target than of a folder.
    if (!is_flag && !follows_variable && word.find('/') == std::string_view::npos) return false;
    if (source_.empty() || word.find(last_part(source_)) == std::string_view::npos) return false;
    if (follows_variable ? own_folder.is_found_in(before)
                         : is_frozen(fs::path(stage_.record.destination) / folder_of(path) / word))
      return false;
    return names_live_file(word);
  }

  std::vector<std::string_view> in_build_file(const std::string& path, std::string_view text) const {
    std::vector<std::string_view> targets;
    for (const Token& token : is_starlark_file(path) ? tokens_of(text) : std::vector<Token>()) {
      if (token.kind != Token::Kind::string) continue;
      for (const std::string_view package : cell_.packages_in(token.text)) {
        if (is_live(layout_.top / cell_.root / package) && !is_kept(kept_, token.text, package))
          targets.emplace_back(package.data() - 2, package.size() + 2);
      }
    }
    for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
      for (end = start; end < text.size() && is_path_character(text[end]);) ++end;
      const std::string_view word = text.substr(start, end - start);
      if (word.empty() || word.find("//") != std::string_view::npos) continue;
      const std::string_view line = line_around(text, start);
      if (!base::trim(line).starts_with('#') && is_live_word(path, word, {line.data(), word.data()}))
        targets.push_back(word);
    }
    return targets;
  }

  const Layout& layout_;
  const SnapshotStage& stage_;
  std::string source_;
  Cell cell_;
  Names kept_;
};

}  // namespace

std::vector<Reference> find_live_references(const Layout& layout, const SnapshotSettings& settings,
                                            const SnapshotStage& stage) {
  const ReferenceFinder finder(layout, settings, stage);
  const Names paths = paths_of(stage.files);
  std::vector<std::vector<Reference>> by_file(paths.size());
  for_each_in_parallel(paths.size(),
                       [&](size_t i) { by_file[i] = finder.in(paths[i], stage.files.at(paths[i]).mode); });
  std::vector<Reference> references;
  for (const std::vector<Reference>& some : by_file) references.insert(references.end(), some.begin(), some.end());
  return references;
}

}  // namespace anyccl::release::snapshot
