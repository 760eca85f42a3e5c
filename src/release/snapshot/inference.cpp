#include "release/snapshot/inference.hpp"

#include <algorithm>
#include <set>

#include "release/git/blobs.hpp"
#include "release/snapshot/stage.hpp"
#include "release/snapshot/starlark.hpp"
#include "release/support/error.hpp"

namespace anyccl::release::snapshot {
namespace {

using Paths = std::set<std::string>;

Paths files_in(const fs::path& folder) {
  Paths files;
  for (const TreeEntry& entry : fs::is_directory(folder) ? list_tree(folder) : std::vector<TreeEntry>()) {
    if (!entry.is_folder()) files.insert(entry.path);
  }
  return files;
}

// Lists a commit's files relative to `folder`, leaving out the snapshots.
Paths files_in(const Layout& layout, const std::string& commit, const std::string& folder) {
  Paths files;
  for (const git::TreeItem& item : git::list_files(layout.clone(), commit, folder)) {
    const std::optional<std::string> path = below(folder, item.path);
    const bool is_snapshot = layout.root_path && !layout.root_path->empty() && below(*layout.root_path, item.path);
    if (path && !is_snapshot) files.insert(*path);
  }
  return files;
}

// Returns the folder of the repository that has most of the stage's files, among those that the stage could be a copy
// of.
std::string likeliest_source(const Layout& layout, const std::string& stage) {
  const std::optional<std::string> own = commit_of_stage(layout, stage);
  const std::optional<std::string> commit = own || !layout.repository ? own : layout.repository->find_commit("HEAD");
  if (!commit) return "";
  const Paths live = files_in(layout, *commit, "");
  const Paths frozen = files_in(layout.root / stage);
  std::set<std::string_view> folders;
  for (const std::string& path : live) {
    for (auto folder = folder_of(path); !folder.empty() && folders.insert(folder).second;) folder = folder_of(folder);
  }
  std::string best;
  std::pair<size_t, size_t> best_fit;
  for (const std::string_view folder : folders) {
    const std::string destination = destination_for(layout.root / stage, folder);
    if (destination.empty()) continue;
    const auto is_there = [&](const std::string& path) {
      const std::optional<std::string> rest = below(destination, path);
      return rest && live.contains(joined(folder, *rest));
    };
    const std::pair fit(static_cast<size_t>(std::ranges::count_if(frozen, is_there)), destination.size());
    if (fit.first > 0 && fit > best_fit) {
      best = folder;
      best_fit = fit;
    }
  }
  return best;
}

void infer_paths(const Layout& layout, const PathFlags& flags, const std::string& stage, SnapshotSettings& settings) {
  const fs::path folder = layout.root / stage;
  settings.source = !flags.source.empty() ? source_named(layout, flags.source, "")
                                          : std::string(folder_of(layout.root_path.value_or("")));
  if (flags.source.empty() && destination_for(folder, settings.source).empty())
    settings.source = likeliest_source(layout, stage);
  if (flags.source.empty() && settings.source.empty())
    throw_error("cannot tell what ", layout.shown(stage), " is a copy of; give --source");
  settings.destination = !flags.destination.empty() ? checked_destination(flags.destination)
                         : flags.whole_path         ? settings.source
                                                    : destination_for(folder, settings.source);
  if (settings.destination.empty())
    throw_error("cannot tell where ", layout.shown(stage), " has ", settings.source, "; give --destination");
}

bool has_name(const Paths& files, const std::string& glob) {
  const Glob pattern(glob);
  return std::ranges::any_of(files, [&](const std::string& path) { return pattern.matches(path); });
}

// Lists the source as the next `create` will probably find it: at HEAD, or without git in its folder.
Paths present_files(const Layout& layout, const std::string& source) {
  if (layout.repository && layout.repository->find_commit("HEAD")) return files_in(layout, "HEAD", source);
  Paths files = files_in(layout.top / source);
  std::erase_if(files, [&](const std::string& path) {
    return has(kVersionControlFolders, path.substr(0, path.find('/'))) ||
           (layout.root_path && below(*layout.root_path, joined(source, path)));
  });
  return files;
}

Paths top_level_names(const Paths& files) {
  Paths names;
  for (const std::string& path : files) names.insert(path.substr(0, path.find('/')));
  return names;
}

// Returns the outermost folder of `path` that holds none of the files, or else the path itself.
std::string first_absent_part(const Paths& files, const std::string& path) {
  for (size_t slash = path.find('/'); slash != std::string::npos; slash = path.find('/', slash + 1)) {
    std::string folder = path.substr(0, slash + 1);
    const auto next = files.lower_bound(folder);
    if (next == files.end() || !next->starts_with(folder)) return folder;
  }
  return path;
}

Globs anchored_globs(const Paths& names) {
  static const Regex wildcard(R"([*?\[\\])");
  Globs globs;
  for (std::string name : names) {
    wildcard.replace_in(name, R"(\\\0)");
    globs.emplace_back("/" + name);
  }
  return globs;
}

// create_snapshot.py takes only the top-level entries that are on a list, and leaves out some names at any depth. If
// the stage lacks any top-level entry of the source, it gets such a list too. Excluding what it lacks would not do,
// since the next snapshot would then take every entry that has been added in the meantime.
void infer_selection(const Layout& layout, const std::string& stage, SnapshotSettings& settings) {
  const Paths frozen = files_in(layout.root / stage / settings.destination);
  const Paths present = present_files(layout, settings.source);
  Paths live = present;
  if (const std::optional<std::string> commit = commit_of_stage(layout, stage))
    live.merge(files_in(layout, *commit, settings.source));
  for (const char* name : {"test", "tests", "__pycache__", "buck-out", ".buckd"}) {
    if (has_name(live, name) && !has_name(frozen, name)) settings.exclude.emplace_back(name);
  }
  const auto is_excluded = [&](const std::string& path) { return any_matches(settings.exclude, path); };
  std::erase_if(live, is_excluded);
  const Paths held = top_level_names(frozen);
  if (std::ranges::includes(held, top_level_names(live))) return;
  // An include that matches nothing is an error, so the entries that the source does not have now are left off.
  Paths taken;
  for (const std::string& path : present) {
    const std::string top = path.substr(0, path.find('/'));
    if (held.contains(top) && !is_excluded(path)) taken.insert(top);
  }
  settings.include = anchored_globs(taken.empty() ? held : taken);
}

// Adds a rule for labels, if the build files have labels that lead to the stage.
void infer_label_rule(const Layout& layout, const std::string& stage, SnapshotSettings& settings) {
  static const Regex label(R"(^["']@*([\w.-]*)//([^:"']*))");
  const std::string place = joined(joined(layout.root_path.value_or(""), stage), settings.destination);
  Paths packages;
  LabelRule rule{std::nullopt, {}, {}, Names()};
  for (const std::string& path : files_in(layout.root / stage / settings.destination)) {
    const fs::path file = layout.root / stage / settings.destination / path;
    if (!is_starlark_file(path) || !fs::is_regular_file(file)) continue;
    const std::string text = read_content(file, FileMode::file);
    const std::vector<Token> tokens = tokens_of(text);
    std::string list;
    for (size_t i = 0; i < tokens.size(); ++i) {
      if (is_assigned(tokens, i)) list = tokens[i].text;
      if (tokens[i].kind != Token::Kind::string) continue;
      if (tokens[i].text.size() > 4 && is_include_flag_of(stage, tokens[i].text) && !list.empty())
        add_new(*rule.include_in, {list});
      const Names parts = label.groups_in(tokens[i].text);
      if (!parts.empty()) packages.insert(parts[1]);
      const size_t end =
          parts.empty() ? std::string::npos : ("/" + parts[1]).find("/" + joined(stage, settings.destination));
      if (end == std::string::npos) continue;
      const std::string package = parts[1].substr(0, end) + joined(stage, settings.destination);
      if (!("/" + place).ends_with("/" + package)) continue;
      rule.cell_root = normal_path(place.substr(0, place.size() - package.size()));
      if (!parts[0].empty()) add_new(rule.cells, {parts[0]});
    }
  }
  // Keep the labels that were left pointing to the live source because the stage lacks their package.
  for (const std::string& package : packages) {
    const std::string path = joined(rule.cell_root.value_or(""), package);
    const std::optional<std::string> rest = below(settings.source, path);
    if (rest && !below(layout.root_path.value_or(""), path) && !fs::exists(layout.top / place / *rest))
      rule.keep.push_back("//" + package);
  }
  if (rule.cell_root || !rule.include_in->empty()) settings.rules.push_back({layout.shown(kSettingsFile), {}, rule});
}

}  // namespace

std::string destination_for(const fs::path& stage, std::string_view source) {
  for (; !source.empty(); source.remove_prefix(std::min(source.find('/'), source.size() - 1) + 1)) {
    if (fs::is_directory(stage / source)) return std::string(source);
  }
  return "";
}

bool are_edits_of_script(const Names& before, const Names& after) {
  static const Regex own(
      R"(COMMON_PRE_COMPILER_FLAGS|-Wno-deprecated-this-capture|-Wno-unused-exception-parameter|minimum_os_version|^.:.*-dev.$)");
  static const Regex incidental(R"(^(\W|load|alias|name|actual|visibility|.PUBLIC.|preprocessor_flags)$|\.bzl.$)");
  static const Regex selector(R"(/last-stable|manifold|target_sdk_version)");
  const std::multiset<std::string> old_tokens(before.begin(), before.end());
  const std::multiset<std::string> new_tokens(after.begin(), after.end());
  Names added;
  Names removed;
  std::ranges::set_difference(new_tokens, old_tokens, std::back_inserter(added));
  std::ranges::set_difference(old_tokens, new_tokens, std::back_inserter(removed));
  const auto any_is = [](const Names& tokens, const Regex& kind) {
    return std::ranges::any_of(tokens, [&](const std::string& token) { return kind.is_found_in(token); });
  };
  return (any_is(added, own) || any_is(removed, selector)) && std::ranges::all_of(added, [&](const std::string& token) {
           return own.is_found_in(token) || incidental.is_found_in(token);
         });
}

std::optional<std::string> commit_of_stage(const Layout& layout, const std::string& stage) {
  const std::string commit = read_metadata(layout.root / stage).commit;
  return layout.repository && commit != kUnknown ? layout.repository->find_commit(commit) : std::nullopt;
}

bool is_include_flag_of(const std::string& stage, std::string_view string) {
  if (string.size() < 4 || (string[0] != '"' && string[0] != '\'')) return false;
  string = string.substr(1, string.size() - 2);
  return string == "-I" || (string.ends_with("/" + stage) && string.find("//") == std::string_view::npos);
}

void fit_selection(const fs::path& folder, SnapshotSettings& settings) {
  const Paths frozen = files_in(folder);
  settings.include = anchored_globs(top_level_names(frozen));
  std::erase_if(settings.exclude, [&](const Glob& glob) { return has_name(frozen, glob.text()); });
}

SourceGap gap_to_source(const Layout& layout, const SnapshotSettings& settings, const fs::path& folder) {
  const Paths frozen = files_in(folder);
  Paths left_out;
  SourceGap gap;
  for (const std::string& path : present_files(layout, settings.source)) {
    if (frozen.contains(path) || any_matches(settings.exclude, path)) continue;
    if (settings.include.empty() || any_matches(settings.include, path)) {
      const std::string part = first_absent_part(frozen, path);
      if (gap.taken.empty() || gap.taken.back() != part) gap.taken.push_back(part);
    } else {
      left_out.insert(path.substr(0, path.find('/')));
    }
  }
  gap.left_out.assign(left_out.begin(), left_out.end());
  return gap;
}

SnapshotSettings infer_settings(const Layout& layout, const PathFlags& flags, const Names& stages) {
  SnapshotSettings settings;
  infer_paths(layout, flags, stages[0], settings);
  infer_selection(layout, stages[0], settings);
  infer_label_rule(layout, stages[0], settings);
  return settings;
}

}  // namespace anyccl::release::snapshot
